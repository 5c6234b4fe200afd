from rretina.cli import main

raise SystemExit(main())
