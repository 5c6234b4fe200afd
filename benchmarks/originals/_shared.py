"""What the scripts beside this one share. They run in the originals' environments, and import no rretina."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

CLASSES = ("plane", "tennis-court", "large-vehicle")
_PERIOD = 61


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("recipe", help="the path of one of the original's configs, below its configs directory")
    parser.add_argument("tiles", type=Path, help="a directory of PNG files to detect in")
    parser.add_argument("out", type=Path)
    parser.add_argument("--tiny", action="store_true", help="a very small network, for the tests")
    parser.add_argument("--set", type=json.loads, default={}, help="changes to the config, as JSON")
    parser.add_argument("--scene", type=Path, help="time the checkpoint that is in OUT on this image (RTMDet only)")
    parser.add_argument("--score", type=float, help="the score threshold for --scene")
    return parser


def randomize(model: torch.nn.Module, compressible: bool) -> None:
    """Seeded random weights. Compressible ones repeat a short pattern, so that a test case packs into a few kB."""
    torch.manual_seed(0)

    def normal(like: torch.Tensor) -> torch.Tensor:
        values = torch.randn(_PERIOD if compressible else like.numel())
        values -= values.mean()
        return values.repeat(like.numel() // len(values) + 1)[: like.numel()].reshape(like.shape)

    for name, value in model.state_dict().items():
        if value.ndim == 4:
            value.copy_(normal(value) / value[0].numel() ** 0.5)
        elif name.endswith((".weight", ".bias")):
            value.copy_(0.2 * normal(value) + 0.6 * name.endswith(".weight"))
        elif name.endswith(".scale"):
            value.uniform_(0.5, 1.5)


def calibrate(
    model: torch.nn.Module,
    run: Callable[[], object],
    scores: Sequence[torch.nn.Conv2d],
    boxes: Sequence[torch.nn.Conv2d],
) -> None:
    """Scale a random network to the image that `run` feeds it, so that about a hundred anchors pass 0.05."""

    def set_statistics(norm: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        # Rounded, for the sake of compression.
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)).bfloat16())
        norm.running_var.copy_((inputs[0].var((0, 2, 3)) + 0.1).bfloat16())

    outputs: dict[torch.nn.Module, list[torch.Tensor]] = {conv: [] for conv in (*scores, *boxes)}
    norms = [module for module in model.modules() if hasattr(module, "running_mean")]
    hooks = [norm.register_forward_pre_hook(set_statistics) for norm in norms]
    hooks += [conv.register_forward_hook(lambda conv, _, out: outputs[conv].append(out.flatten())) for conv in outputs]
    with torch.no_grad():
        for conv in scores:
            conv.bias.fill_(-1000)  # No detections yet, so no time is spent in NMS.
        run()
        for conv in scores:
            logits = torch.cat(outputs[conv]) + 1000
            conv.weight /= logits.std()
            rank = min(100 // len(scores), len(logits) // 4)
            conv.bias.normal_(-2.95 - float(logits.topk(rank).values[-1] / logits.std()), 0.1)
        for conv in boxes:
            conv.weight *= 0.4 / torch.cat(outputs[conv]).std()
    for hook in hooks:
        hook.remove()


def calibrate_rtmdet(
    model: torch.nn.Module,
    run: Callable[[], object],
    scores: Sequence[torch.nn.Conv2d],
    distances: Sequence[torch.nn.Conv2d],
    angles: Sequence[torch.nn.Conv2d],
    distance_bias: float,
) -> None:
    """A deep random network whose SiLUs are centred amplifies float32's rounding errors a thousandfold, and gives boxes
    of a million pixels. Shifting their inputs prevents both."""
    for module in model.modules():
        if hasattr(module, "running_mean"):
            module.bias.data += 1.5
    calibrate(model, run, scores, [*distances, *angles])
    for conv in distances:
        conv.bias.data += distance_bias
    for conv in angles:
        conv.weight.data *= 3


def time_scene(out: Path, warm_up: Callable[[], object], count_detections: Callable[[], int]) -> None:
    warm_up()
    start, cpu_start = time.perf_counter(), time.process_time()
    count = count_detections()
    (out / "timing.json").write_text(json.dumps([time.perf_counter() - start, time.process_time() - cpu_start, count]))


def write_detections(folder: Path, tiles: list[Path], detect: Callable[[Path], list[list]]) -> None:
    """`detections.json` maps each tile's name to rows of class, score and the eight coordinates of the corners."""
    (folder / "detections.json").write_text(json.dumps({tile.stem: detect(tile) for tile in tiles}) + "\n")


def row(name: str, score: float, corners: list[float]) -> list:
    return [name, round(float(score), 6), *(round(float(value), 3) for value in corners)]
