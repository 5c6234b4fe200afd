"""The outputs of every detector, and the names by which fine-tuning and the optimizer recognize their layers."""

import math
from typing import NamedTuple

import tensorflow as tf

CLASS_OUTPUT, BOX_OUTPUT, HEADING_OUTPUT = OUTPUT_LAYERS = (
    "head.classes.output",
    "head.boxes.output",
    "head.headings.output",
)
CLASS_BIAS = math.log(0.01 / 0.99)  # Every score starts at 0.01.


class HeadOutputs(NamedTuple):
    """All float32, with one row for each prior."""

    logits: tf.Tensor  # [B,A,classes]
    deltas: tf.Tensor  # [B,A,coder.values]
    headings: tf.Tensor | None = None  # [B,A,4], as defined in heading.py; None if no class has a heading
