"""Make an RTMDet checkpoint with mmrotate 1.x's own code, and record what mmrotate detects with it."""

# ruff: noqa: E402
import collections
import collections.abc
import subprocess
import sys
from pathlib import Path

collections.Sequence = collections.abc.Sequence  # mmrotate imports this name, which Python 3.10 removed.

import mmrotate
import torch
from _shared import CLASSES, calibrate_rtmdet, make_parser, randomize, row, time_scene, write_detections
from mmdet.apis import inference_detector, init_detector
from mmengine import Config
from mmengine.runner import Runner
from mmrotate.apis import inference_detector_by_patches
from mmrotate.datasets import DOTADataset
from mmrotate.structures.bbox import rbox2qbox
from mmrotate.utils import register_all_modules

SHIPPED = Path(mmrotate.__file__).parent / ".mim"


def shrink(config: Config) -> None:
    """The recipe's depth at an eighth of the full width, for three classes, on tiles of 128 px."""
    config.model.backbone.widen_factor = 0.125
    config.model.neck.update(in_channels=[32, 64, 128], out_channels=16)
    config.model.bbox_head.update(in_channels=16, feat_channels=16, num_classes=len(CLASSES))
    for loader in config.train_dataloader, config.val_dataloader, config.test_dataloader:
        loader.dataset.metainfo = {"classes": CLASSES}
        for step in loader.dataset.pipeline:
            step.update({key: (128, 128) for key in ("scale", "size") if key in step})


def save_random_checkpoint(config: Config, tile: Path, tiny: bool, out: Path) -> None:
    """Through the runner and its EMA hook, as in training, whose loss needs a GPU."""
    config.work_dir = str(out / "run")
    dataset = config.train_dataloader.dataset
    dataset.update(data_root=str(tile.parent), ann_file="", data_prefix={"img_path": ""}, filter_cfg=None)
    runner = Runner.from_cfg(config)
    model = runner.model.eval()
    model.cfg, head = config, model.bbox_head
    randomize(model, tiny)
    outputs = head.rtm_cls, head.rtm_reg, head.rtm_ang
    # Without exp, a small bias gives some boxes a negative side, which the tests need, and others a side near zero.
    bias = 0 if head.exp_on_reg else 0.4 if tiny else 2
    calibrate_rtmdet(model, lambda: inference_detector(model, str(tile)), *outputs, bias)
    runner.optim_wrapper = runner.build_optim_wrapper(runner.optim_wrapper)
    runner.param_schedulers = runner.build_param_scheduler(runner.param_schedulers)
    runner.call_hook("before_run")  # The EMA copies the weights here.
    for parameter in model.parameters():
        parameter.data.zero_()  # So an importer that took the raw weights would detect nothing.
    runner.message_hub.update_scalar("train/loss", 1.0)
    runner.save_checkpoint(str(out), "checkpoint.pth")
    publish = SHIPPED / "tools" / "model_converters" / "publish_model.py"
    subprocess.run([sys.executable, publish, out / "checkpoint.pth", out / "published.pth"], check=True)


def main() -> None:
    args = make_parser(__doc__).parse_args()
    register_all_modules()
    args.out.mkdir(parents=True, exist_ok=True)
    config, tiles = Config.fromfile(str(SHIPPED / "configs" / args.recipe)), sorted(args.tiles.glob("*.png"))
    config.model.backbone.init_cfg = None  # It would download ImageNet weights.
    if args.tiny:
        shrink(config)
    config.merge_from_dict(args.set)
    if args.scene:
        config.model.test_cfg.score_thr = args.score
    else:
        torch.set_num_threads(1)
        save_random_checkpoint(config.copy(), tiles[0], args.tiny, args.out)
    model = init_detector(config, str(args.out / "checkpoint.pth"), device="cpu")
    names = CLASSES if args.tiny else DOTADataset.METAINFO["classes"]

    def detect(tile: Path) -> list[list]:
        instances = inference_detector(model, str(tile)).pred_instances
        rows = zip(instances.labels, instances.scores, rbox2qbox(instances.bboxes), strict=True)
        return [row(names[label], score, corners) for label, score, corners in rows]

    def count_in_scene() -> int:
        nms = config.model.test_cfg.nms
        return len(inference_detector_by_patches(model, str(args.scene), [1024], [824], [1.0], nms).pred_instances)

    if args.scene:
        time_scene(args.out, lambda: detect(tiles[0]), count_in_scene)
    else:
        write_detections(args.out, tiles, detect)


if __name__ == "__main__":
    main()
