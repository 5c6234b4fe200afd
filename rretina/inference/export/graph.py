"""Building an ONNX graph one node at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The first with a GroupNormalization whose scale is by channel, and the IR version that came with it.
_OPSET, _IR_VERSION = 21, 10

Value = str | np.ndarray  # A tensor's name, or a constant.


class OnnxGraph:
    def __init__(self, opset: int = _OPSET) -> None:
        self._opset = opset
        self.scope = ""  # Starts the names of the nodes that are added next.
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[Any, ...], onnx.TensorProto] = {}

    def add(self, op_type: str, *inputs: Value, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        name = f"{self.scope}/{op_type}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, list(map(self._name, inputs)), [name], name, **attributes))
        return name

    def add_model(self, model: onnx.ModelProto, inputs: Sequence[str]) -> list[str]:
        """Add a model of the same opset, which reads the tensors `inputs`. Returns the names of its outputs."""
        graph = onnx.compose.add_prefix(model, f"{self.scope}/").graph
        for source, target in zip(inputs, graph.input, strict=True):
            self._nodes.append(helper.make_node("Identity", [source], [target.name], f"{target.name}/input"))
        self._nodes += graph.node
        self._constants |= {(tensor.name,): tensor for tensor in graph.initializer}
        return [output.name for output in graph.output]

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        # Equal constants are stored once, since every pyramid level uses the same head.
        key = value.dtype.str, value.shape, value.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(np.asarray(value), f"constant_{len(self._constants)}")
        return self._constants[key].name

    def to_model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Mapping[str, onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """`outputs` maps tensors of the graph to the names and types under which the model returns them."""
        renames = [helper.make_node("Identity", [name], [out.name], out.name) for name, out in outputs.items()]
        constants = list(self._constants.values())
        graph = helper.make_graph([*self._nodes, *renames], "rretina", inputs, list(outputs.values()), constants)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self._opset)], ir_version=_IR_VERSION, producer_name="rretina"
        )
