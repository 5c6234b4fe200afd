"""Checkpoints that mmrotate 0.3.4 and 1.0.0rc1 and oriented-det 0.4.1 wrote, and what they detect in a generated tile.

The weights are random. `python benchmarks/imports.py test-cases` makes the cases.
"""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import shapely

from rretina.model.importers.torch_file import read_torch_file

CASES = Path(__file__).parent / "cases"
TILE = CASES / "tile.png"


def assert_same_detections(objects, case):
    found = objects.candidates
    expected = sorted(json.loads((CASES / case / "detections.json").read_text())["tile"], key=lambda row: -row[1])
    assert len(expected) > 10
    assert [found.class_names[label] for label in found.labels] == [row[0] for row in expected]
    np.testing.assert_allclose(found.scores, [row[1] for row in expected], atol=1e-3)
    ours, theirs = shapely.polygons(found.polygons), shapely.polygons([np.reshape(row[2:], (4, 2)) for row in expected])
    assert (shapely.area(shapely.intersection(ours, theirs)) / shapely.area(shapely.union(ours, theirs))).min() > 0.99


def config_text(checkpoint):
    meta = read_torch_file(checkpoint)["meta"]
    return meta.get("cfg") or meta["config"]


def zip_members(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def as_zip(members, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)
    return buffer.getvalue()


def as_stream(pickled):
    """PyTorch's older format around a pickle with no tensors."""
    header = 0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}
    return b"".join(pickle.dumps(value, 2) for value in header) + pickled + pickle.dumps([], 2)
