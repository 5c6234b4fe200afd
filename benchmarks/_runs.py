"""What the accuracy benchmarks share: a real training run, and its scores."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The classes of which the real DOTA scenes have enough objects to score.
SIX_CLASSES = "ship", "small-vehicle", "large-vehicle", "harbor", "tennis-court", "plane"


def train(recipe: str, run: Path, changes: Mapping[str, object]) -> dict[str, Any]:
    """Train or resume `run`, and return the final model's evaluation, which is empty without validation."""
    settings = [f"{key}={value}" for key, value in changes.items()]
    command = [sys.executable, "-m", "rretina", "train", "--cfg", recipe, "--out", str(run), "--set", *settings]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return json.loads(path.read_text()) if (path := run / "evaluation.json").exists() else {}
