name: test

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # The weekly run takes the latest release of each library, to find the ones that break rretina.
      CONSTRAINTS: ${{ github.event_name == 'schedule' && '/dev/null' || 'constraints.txt' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends gdal-bin
      - run: bash .ci/run
