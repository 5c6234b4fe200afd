"""A network in TensorFlow."""

from functools import partial

import numpy as np
import tensorflow as tf

from rretina.config import Config
from rretina.devices.memory import is_out_of_memory
from rretina.inference.runtimes.candidates import score_to_logit, select_candidates
from rretina.inference.runtimes.protocol import Candidates, default_batch_size
from rretina.model.network import Network


class TensorFlowRuntime:
    """Runs on the device that holds the network's variables.

    With `static`, which is the default on a GPU, full-sized tiles run in graphs whose shapes are all known. Batches are
    padded to a power of two, so that there are few such graphs, and the GPU tunes its kernels for few shapes.
    """

    fixed_size = own_nms = False

    def __init__(self, network: Network, config: Config, static: bool | None = None) -> None:
        self.network, self.config = network, config
        self._device_name = next(iter(network.parameters.variables.values())).device
        self.device: str = tf.DeviceSpec.from_string(self._device_name).device_type
        self.batch_size = default_batch_size(config, self.device)
        self._static = self.device == "GPU" if static is None else static
        self._priors: dict[int, tf.Tensor] = {}

        def candidates(
            tiles: tf.Tensor, priors: tf.Tensor, min_logit: tf.Tensor, static: bool
        ) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            outputs = network(tiles, precision=config.predict.precision)
            return select_candidates(network, outputs, priors, min_logit, config.predict, static, by_row=self._static)

        # One trace serves every batch size, tile size and threshold.
        tiles = tf.TensorSpec([None, None, None, config.input.channels], tf.uint8)
        signature = tiles, tf.TensorSpec([None, 5]), tf.TensorSpec([])
        self._any_shape = tf.function(partial(candidates, static=False), input_signature=signature, autograph=False)
        self._known_shape = tf.function(partial(candidates, static=True), autograph=False)

    def __call__(self, tiles: np.ndarray, min_score: float) -> list[Candidates]:
        count, side, graph = len(tiles), tiles.shape[1], self._any_shape
        if self._static and side == self.config.data.tile_size:
            padded = min(1 << (count - 1).bit_length(), max(self.batch_size, count))
            tiles, graph = np.resize(tiles, (padded, *tiles.shape[1:])), self._known_shape
        try:
            with tf.device(self._device_name):
                if side not in self._priors:
                    self._priors[side] = tf.constant(self.network.get_priors(side))
                detections, valid_mask = graph(
                    tiles, self._priors[side], tf.constant(score_to_logit(min_score), tf.float32)
                )
            detections, valid_mask = {name: values.numpy() for name, values in detections.items()}, valid_mask.numpy()
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            raise MemoryError from None
        return [
            Candidates(**{name: values[i][valid_mask[i]] for name, values in detections.items()}) for i in range(count)
        ]
