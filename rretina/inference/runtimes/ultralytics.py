"""An oriented-box model that Ultralytics exported to ONNX.

It takes RGB [B,3,H,W] from 0 to 1. A plain export gives [B,4+C+1,A]: cx, cy, w, h, a score for each class, and the
angle. One with NMS inside, or with an NMS-free head, gives [B,K,7]: cx, cy, w, h, score, class and angle.
"""

import ast
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from rretina._errors import UserError
from rretina.config import Config
from rretina.inference.runtimes.onnx_file import ImageInput
from rretina.inference.runtimes.probiou import probiou_nms
from rretina.inference.runtimes.protocol import Candidates, default_batch_size
from rretina.inference.runtimes.selection import best_of_rows, best_of_scores, check_shapes
from rretina.inference.runtimes.sessions import Session

_PAD_VALUE = 114
_MAX_OVERLAP = 200  # That of Ultralytics' own DOTA tiles.
_MAX_CANDIDATES = 30_000  # As in Ultralytics.
_MAX_LITERAL = 500_000  # Python's parser needs far more memory than its input.
_ROW_LENGTH = 7
_STRIDE = 32


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    """Ultralytics writes Python literals, which are parsed here and never run."""
    if key not in metadata:
        raise UserError(f"its metadata has no {key!r}.")
    if len(metadata[key]) > _MAX_LITERAL:
        raise UserError(f"its {key!r} metadata is over {_MAX_LITERAL:,} characters long.")
    try:
        return ast.literal_eval(metadata[key])
    except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
        raise UserError(f"its {key!r} metadata is not a plain value: {metadata[key][:60]!r}.") from None


def ultralytics_config(metadata: Mapping[str, str], image: ImageInput) -> Config:
    if metadata["task"] != "obb":
        raise UserError(f"it is an Ultralytics {metadata['task'][:60]!r} model, and rretina needs an 'obb' one.")
    if image.dtype == np.uint8 or image.shape[1] not in (1, 3):
        raise UserError(f"it takes {image.dtype} {list(image.shape)}, and not float images of 1 or 3 channels.")
    names, size = _literal(metadata, "names"), _literal(metadata, "imgsz")
    if not (isinstance(names, dict) and set(names) == set(range(len(names)))):
        raise UserError("its 'names' metadata does not number the classes from 0.")
    if not (isinstance(size, list | tuple) and len(size) == 2 and all(isinstance(side, int) for side in size)):
        raise UserError(f"its 'imgsz' metadata is not a height and a width: {metadata['imgsz'][:60]!r}.")
    tile_size = min(fixed or declared for fixed, declared in zip(image.shape[2:], size, strict=True))
    return Config(
        data={
            "classes": tuple(str(names[label]) for label in range(len(names))),
            "tile_size": tile_size,
            "tile_overlap": min(tile_size // 4, _MAX_OVERLAP),
        },
        model={"pad_value": (_PAD_VALUE,) * 3},
        predict={"multi_label": False, "candidates": _MAX_CANDIDATES, "nms_iou": 1.0},
    )


class UltralyticsRuntime:
    fixed_size = False  # Tiles are padded here, since the input need not be square.
    own_nms = True

    def __init__(self, session: Session, image: ImageInput, config: Config) -> None:
        self.config, self.device = config, session.device
        self.batch_size = image.shape[0] or default_batch_size(config, session.device)
        self._session, self._image = session, image

    def __call__(self, tiles: np.ndarray, min_score: float) -> list[Candidates]:
        batch = self._input(tiles)
        outputs, classes = self._session.run(batch), len(self.config.data.classes or ())
        has_rows = outputs[0].shape[-1:] == (_ROW_LENGTH,)
        check_shapes(outputs, (len(batch), None, _ROW_LENGTH) if has_rows else (len(batch), 5 + classes, None))
        select = self._from_rows if has_rows else self._from_anchors
        return [select(output.astype(np.float32), min_score) for output in outputs[0][: len(tiles)]]

    def _input(self, tiles: np.ndarray) -> np.ndarray:
        """uint8 [B,S,S,3] -> the model's input, padded to whatever batch and size it is fixed at."""
        count, side = tiles.shape[:2]
        fixed_count, channels, height, width = self._image.shape
        free_side = -(-side // _STRIDE) * _STRIDE
        if channels == 1:
            tiles = np.stack([cv2.cvtColor(tile, cv2.COLOR_RGB2GRAY) for tile in tiles])[..., None]
        shape = fixed_count or count, tiles.shape[3], height or free_side, width or free_side
        batch = np.full(shape, _PAD_VALUE, np.uint8)
        batch[:count, :, :side, :side] = tiles.transpose(0, 3, 1, 2)
        return np.divide(batch, 255, dtype=self._image.dtype)

    def _from_rows(self, rows: np.ndarray, min_score: float) -> Candidates:
        rows = rows[rows[:, 4] > 0]  # Rows of zeros fill the output.
        return best_of_rows(Candidates(rows[:, [0, 1, 2, 3, 6]], rows[:, 4], rows[:, 5]), min_score, self.config)

    def _from_anchors(self, output: np.ndarray, min_score: float) -> Candidates:
        boxes = output[[0, 1, 2, 3, -1]].T
        candidates = best_of_scores(min_score, self.config, boxes, output[4:-1].T)
        return candidates.take(probiou_nms(candidates.boxes, candidates.labels))
