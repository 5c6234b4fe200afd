"""Make a checkpoint with mmrotate 0.x's own code, and record what mmrotate detects with it."""

import functools
import operator
import runpy
import subprocess
import sys
from pathlib import Path

import mmrotate
import numpy as np
import torch
from _shared import CLASSES, calibrate, make_parser, randomize, row, write_detections
from mmcv import Config
from mmcv.runner import save_checkpoint
from mmdet.apis import inference_detector, init_detector
from mmrotate.core import RotatedAnchorGenerator, obb2poly_np
from mmrotate.datasets import DOTADataset
from mmrotate.models import build_detector

SHIPPED = Path(mmrotate.__file__).parent / ".mim"


def shrink(config: Config, backbone_channels: int, head_channels: int, size: int) -> None:
    """A narrow ResNet-18 for three classes, on tiles of `size`."""
    config.model.backbone.update(depth=18, base_channels=backbone_channels)
    config.model.neck.update(in_channels=[backbone_channels * 2**n for n in range(4)], out_channels=head_channels)
    head = {"in_channels": head_channels, "feat_channels": head_channels, "stacked_convs": 2}
    config.model.bbox_head.update(head, num_classes=len(CLASSES))
    for split in config.data.train, config.data.val, config.data.test:
        split.classes = CLASSES
        for step in split.pipeline:
            if "img_scale" in step:
                step["img_scale"] = (size, size)


def make_random(config: Config, tile: Path, tiny: bool, out: Path) -> None:
    model = build_detector(config.model).eval()
    model.cfg, model.CLASSES = config, CLASSES if tiny else DOTADataset.CLASSES
    if not tiny and config.model.bbox_head.num_classes == 1:
        model.CLASSES = ("ship",)
    randomize(model, tiny)
    head = model.bbox_head
    calibrate(model, lambda: inference_detector(model, str(tile)), [head.retina_cls], [head.retina_reg])
    save_checkpoint(model, str(out / "checkpoint.pth"), meta={"config": config.pretty_text})


def train(config: Config, data: Path, backbone: Path, epochs: int, out: Path) -> None:
    torch.save({name: torch.from_numpy(value) for name, value in np.load(backbone).items()}, out / "backbone.pth")
    config.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": str(out / "backbone.pth")}
    config.model.backbone.frozen_stages = 2
    for split, folder in (config.data.train, "train"), (config.data.val, "val"):
        split.update(ann_file=f"{data}/{folder}/labelTxt/", img_prefix=f"{data}/{folder}/images/")
    config.data.workers_per_gpu = 0
    rates = {"custom_keys": {"backbone": {"lr_mult": 0.1}}}
    config.optimizer = {"type": "AdamW", "lr": 1e-3, "weight_decay": 0.05, "paramwise_cfg": rates}
    config.lr_config.update(warmup_iters=50, step=[epochs - 1])
    config.runner.max_epochs = config.checkpoint_config.interval = epochs
    config.evaluation.update(interval=epochs, nproc=1)
    config.dump(str(out / "config.py"))
    # mmrotate's training asks for a GPU in two places: for the model, and for its anchors.
    torch.nn.Module.cuda = lambda module, *_: module
    grid_priors = RotatedAnchorGenerator.grid_priors
    RotatedAnchorGenerator.grid_priors = lambda generator, sizes, *_, **__: grid_priors(generator, sizes, device="cpu")
    sys.argv[1:] = [str(out / "config.py"), "--work-dir", str(out / "run"), "--seed", "0"]
    runpy.run_path(str(SHIPPED / "tools" / "train.py"), run_name="__main__")
    (out / "run" / f"epoch_{epochs}.pth").rename(out / "checkpoint.pth")


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--train", type=Path, metavar="DATA", help="train a small network, in place of random weights")
    parser.add_argument("--backbone", type=Path, help="ResNet-18's weights to train from, as .npz")
    parser.add_argument("--epochs", type=int, default=4)
    args = parser.parse_args()

    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    config, tiles = Config.fromfile(str(SHIPPED / "configs" / args.recipe)), sorted(args.tiles.glob("*.png"))
    config.model.backbone.init_cfg = None  # It would download ImageNet weights.
    if args.train:
        shrink(config, 64, 64, 256)
        train(config, args.train, args.backbone, args.epochs, args.out)
    else:
        if args.tiny:
            shrink(config, 8, 8, 128)
        for key, value in args.set.items():
            *path, last = [int(part) if part.isdecimal() else part for part in key.split(".")]
            section = functools.reduce(operator.getitem, path, config)
            section[last] = {**section[last], **value} if isinstance(value, dict) else value
        make_random(config, tiles[0], args.tiny, args.out)
    publish = SHIPPED / "tools" / "model_converters" / "publish_model.py"
    subprocess.run([sys.executable, publish, args.out / "checkpoint.pth", args.out / "published.pth"], check=True)

    model = init_detector(config, str(args.out / "checkpoint.pth"), device="cpu")

    def detect(tile: Path) -> list[list]:
        rows = []
        for name, boxes in zip(model.CLASSES, inference_detector(model, str(tile)), strict=True):
            if len(boxes):
                rows += [row(name, found[8], found[:8]) for found in obb2poly_np(boxes, config.angle_version)]
        return rows

    write_detections(args.out, tiles, detect)


if __name__ == "__main__":
    main()
