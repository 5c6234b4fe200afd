"""Calling Ultralytics in its own environment."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

_SCRIPT = Path(__file__).parent / "originals" / "run_ultralytics.py"


def ask_ultralytics(python: Path, task: str, **arguments: Any) -> Any:
    """What the function `task` of originals/run_ultralytics.py returns."""
    with tempfile.TemporaryDirectory() as scratch:
        request, answer = Path(scratch, "request.json"), Path(scratch, "answer.json")
        request.write_text(json.dumps({"task": task, **arguments}, default=lambda path: str(path.resolve())))
        child = subprocess.run([python, _SCRIPT, request, answer], capture_output=True, text=True)
        if child.returncode:
            raise SystemExit(child.stdout + child.stderr)
        return json.loads(answer.read_bytes())
