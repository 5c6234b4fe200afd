"""Steps with live batch norm on two replicas, the first with a NaN on the second replica alone.

A program of its own, because logical CPUs must be set up before TensorFlow's first op.
"""

import sys

import numpy as np
import tensorflow as tf

from rretina import load_config
from rretina.devices.selection import select_devices
from rretina.model.network import build_network
from rretina.targets.anchors import make_anchors
from rretina.targets.sparse import AnchorTargets
from rretina.training.data.pipeline import TrainingBatch
from rretina.training.distributed import Cluster
from rretina.training.optimizer import Optimizer
from rretina.training.step import StepInputs, TrainStep

select_devices(None, 2)
small = {"weights": "imagenet", "backbone_norm": "batch", "frozen_stages": 4, "head_depth": 0}
config = load_config("demo").updated({f"model.{key}": value for key, value in small.items()} | {"train.accumulate": 2})
config = config.updated({"train.crop_size": 64})
strategy, anchors = Cluster().strategy, make_anchors(config, 64)
with strategy.scope():
    network = build_network(config)
    optimizer = Optimizer(network, config.train)


def batch(poisoned):
    def share(context):
        replica = context.replica_id_in_sync_group
        images = np.random.default_rng(replica).integers(0, 256, (2, 1, 64, 64, 3), np.uint8)
        boxes = np.tile(anchors * 1.1, (2, 1, 1, 1))
        boxes[1, 0, 0, 0] = np.nan if poisoned and replica == 1 else 4
        rows = np.tile(np.arange(len(anchors), dtype=np.int32), (2, 1, 1))
        targets = AnchorTargets(rows, rows * 0, boxes, rows, np.full((2, 1, -(-len(anchors) // 8)), 255, np.uint8))
        return tf.nest.map_structure(tf.constant, TrainingBatch(images, targets, np.zeros((2, 1), np.float32)))

    return strategy.experimental_distribute_values_from_function(share)


def copies():
    return {name: np.stack(strategy.experimental_local_results(value)) for name, value in optimizer.state.items()}


spec = tf.nest.map_structure(tf.type_spec_from_value, batch(False))
step, before = TrainStep(strategy, network, optimizer, sys.argv[1] == "xla", spec), copies()
for label in "poisoned", "ahead of it", "clean":
    outcome, after = (
        step.read_metrics(step(batch(label == "poisoned"), StepInputs(0.01, ahead=label == "ahead of it"))),
        copies(),
    )
    names = [name for name in after if not np.array_equal(after[name], before[name])]
    changed = sorted({"running_var" if name.endswith("running_var") else name.split("/")[0] for name in names})
    equal = ", replicas equal" if names and all(np.array_equal(*pair) for pair in after.values()) else ""
    print(f"{label}: applied {outcome.applied:.0f}, changed {changed}{equal}")
