"""Our own ONNX exports: the raw one, and the one for a single tile with NMS inside."""

import numpy as np
import onnx

from rretina._errors import UserError
from rretina._log import logger
from rretina.config import Config
from rretina.inference.runtimes.protocol import Candidates, default_batch_size
from rretina.inference.runtimes.selection import best_of_rows, best_of_scores, check_shapes
from rretina.inference.runtimes.sessions import Session


def output_names(config: Config, raw: bool) -> tuple[str, ...]:
    return "boxes", "scores", *([] if raw else ["labels"]), *(["headings"] if any(config.data.has_heading) else [])


def order_outputs(model: onnx.ModelProto, names: tuple[str, ...]) -> None:
    outputs = {output.name: output for output in model.graph.output}
    if not set(names) <= set(outputs):
        raise UserError(f"its outputs are {list(outputs)}, where its metadata calls for {list(names)}.")
    ordered = [outputs[name] for name in names]
    del model.graph.output[:]
    model.graph.output.extend(ordered)


def remove_nms(model: onnx.ModelProto) -> None:
    """Make the model return the candidates that go into its NMS, whose loop OpenVINO cannot run.

    The detector's own NMS keeps the same boxes, and follows the user's settings.
    """
    graph = model.graph
    sources = {
        name: node.input[0] for node in graph.node if node.op_type == "Gather" and node.input for name in node.output
    }
    if not all(output.name in sources for output in graph.output):
        return  # Another tool has rewritten the graph, so it runs whole.
    for output in graph.output:
        output.name = sources[output.name]
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)


class RawExportRuntime:
    fixed_size = own_nms = False

    def __init__(self, session: Session, config: Config) -> None:
        self.config, self.device, self._session = config, session.device, session
        self.batch_size = default_batch_size(config, session.device)

    def __call__(self, tiles: np.ndarray, min_score: float) -> list[Candidates]:
        outputs = self._session.run(tiles)
        rows, classes = (len(tiles), *outputs[0].shape[1:2]), len(self.config.data.classes or ())
        check_shapes(outputs, *((len(tiles), None, 5), (*rows, classes), rows)[: len(output_names(self.config, True))])
        return [best_of_scores(min_score, self.config, *of_tile) for of_tile in zip(*outputs, strict=True)]


class TileExportRuntime:
    """`exported` holds the settings that are built into the graph, and `config` those that the user wants."""

    fixed_size, own_nms, batch_size = True, False, 1

    def __init__(self, session: Session, config: Config, exported: Config) -> None:
        built_in, requested = exported.predict, config.predict
        if requested.candidates > built_in.candidates or requested.multi_label != built_in.multi_label:
            raise UserError(
                "predict.candidates and predict.multi_label are built into this export. To change them, use the "
                "model's directory, or an export made with --raw."
            )
        self.config, self.device, self._session = config, session.device, session
        self._built_in_score, self._warned = built_in.score, False

    def __call__(self, tiles: np.ndarray, min_score: float) -> list[Candidates]:
        if min_score < self._built_in_score and not self._warned:
            self._warned = True
            logger.warning(
                f"This export gives no box that scores below {self._built_in_score}. For a threshold of {min_score}, "
                "use the model's directory, or an export made with --raw."
            )
        outputs = self._session.run(tiles)
        check_shapes(outputs, (None, 5), *[outputs[0].shape[:1]] * (len(output_names(self.config, False)) - 1))
        return [best_of_rows(Candidates(*outputs), min_score, self.config)]
