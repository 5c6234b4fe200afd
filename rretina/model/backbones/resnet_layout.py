"""The convolutions of a ResNet as plain data, which the checkpoint importers read without TensorFlow."""

from typing import NamedTuple

from rretina.config import ModelConfig

# The block count of each stage, and whether the blocks are bottlenecks.
RESNETS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}


class ConvLayout(NamedTuple):
    name: str
    norm_name: str
    inputs: int
    outputs: int
    size: int
    stride: int


class BlockLayout(NamedTuple):
    convs: list[ConvLayout]
    shortcut: ConvLayout | None


def get_resnet_layout(config: ModelConfig, input_channels: int = 3) -> tuple[ConvLayout, list[list[BlockLayout]]]:
    """The stem, and the blocks of each of the four stages."""
    (depths, bottleneck), inputs = RESNETS[config.backbone], config.scale_channels(64)
    stem = ConvLayout("conv1", "bn1", input_channels, inputs, 7, 2)
    stages: list[list[BlockLayout]] = [[] for _ in depths]
    for stage, depth in enumerate(depths, 1):
        inner = config.scale_channels(32 * 2**stage)
        outputs = inner * 4 if bottleneck else inner
        for index in range(depth):
            name, stride = f"layer{stage}.{index}", 2 if index == 0 and stage > 1 else 1
            shapes = [(inputs, inner, 3, stride), (inner, outputs, 3, 1)]
            if bottleneck:
                shapes = [(inputs, inner, 1, 1), (inner, inner, 3, stride), (inner, outputs, 1, 1)]
            convs = [ConvLayout(f"{name}.conv{n}", f"{name}.bn{n}", *shape) for n, shape in enumerate(shapes, 1)]
            shortcut = ConvLayout(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1, stride)
            stages[stage - 1].append(BlockLayout(convs, shortcut if stride > 1 or inputs != outputs else None))
            inputs = outputs
    return stem, stages
