"""The names of the files in an output directory."""

import hashlib
import re
from pathlib import Path

JSON_NAME, CSV_NAME, GEOPACKAGE_NAME = "detections.json", "detections.csv", "detections.gpkg"
COUNTS_NAME, SUBMISSION_NAME, PICTURES = "counts.csv", "submission.zip", "pictures"
_MAX_NAME_BYTES = 240  # bytes; file systems allow 255, and an atomic write adds a few
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\<>:"|?*]|%(?=[0-9A-Fa-f]{2})|^\.|[. ]$')


def _escape_file_name(name: str) -> str:
    """`name` as one path component, with what a file system would misread percent-encoded."""
    safe = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
    encoded = safe.encode(errors="surrogateescape")
    if len(encoded) <= _MAX_NAME_BYTES:
        return safe
    return f"{encoded[:200].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:12]}{Path(safe).suffix[:9]}"


def get_scene_file_name(scene: str, suffix: str) -> str:
    """The name of a scene's own file. A scene that is named by its path keeps its directories."""
    return "/".join(map(_escape_file_name, (scene + suffix).split("/")))


def get_picture_name(scene: str) -> str:
    return f"{PICTURES}/{get_scene_file_name(scene, '.jpg')}"


def get_task1_name(class_name: str) -> str:
    return _escape_file_name(f"Task1_{class_name}.txt")


def is_task1_name(name: str) -> bool:
    return name.lower().startswith("task1_") and name.lower().endswith(".txt")
