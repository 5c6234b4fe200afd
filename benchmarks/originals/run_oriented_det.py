"""Make a checkpoint with oriented-det's own code, and record what oriented-det detects with it."""

import math
import os
from pathlib import Path

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Importing it would ask the internet for its newest version.

import oriented_det
import torch
from _shared import CLASSES, calibrate, calibrate_rtmdet, make_parser, randomize, row, time_scene, write_detections
from oriented_det.data.dota_classes import DOTA_V1_CLASSES
from oriented_det.models.rotated_rtmdet import build_rotated_rtmdet
from oriented_det.runtime.checkpoint import load_model_from_checkpoint
from oriented_det.runtime.inference import preprocess_image, run_inference, run_inference_sliding_window
from oriented_det.train.config import TrainingExperimentConfig, get_preprocessing_params
from oriented_det.train.utils import CheckpointManager
from PIL import Image
from tools.publish_checkpoint import publish_checkpoint


def build(config: TrainingExperimentConfig) -> torch.nn.Module:
    """A network with the config's layers. Its other settings are applied when oriented-det loads it again."""
    model = config.model
    if "rtmdet" in config.model_type:
        return build_rotated_rtmdet(model, config.num_classes).eval()
    return oriented_det.RotatedRetinaNet(
        config.num_classes,
        backbone_name=model.backbone,
        returned_layers=model.fpn_returned_layers,
        fpn_strides=model.fpn_strides,
        fpn_extra_level=model.fpn_extra_level,
        anchor_ratios=model.anchor_ratios,
        anchor_angles=[math.radians(angle) for angle in model.anchor_angles or [0]],
        octave_base_scale=model.anchor_octave_base_scale,
        scales_per_octave=model.anchor_scales_per_octave,
        stacked_convs=model.retinanet_stacked_convs,
    ).eval()


def save_random_checkpoint(config: TrainingExperimentConfig, pixels: torch.Tensor, tiny: bool, out: Path) -> None:
    config.save(out / "checkpoint.json")
    model = build(config)
    head = model.head
    randomize(model, tiny)
    if "rtmdet" in config.model_type:
        outputs = [head.rtm_cls], [head.rtm_reg], [head.rtm_angle]
        calibrate_rtmdet(model, lambda: model([pixels]), *outputs, 0 if head.exp_on_reg else 2)
    else:
        calibrate(model, lambda: model([pixels]), [head.conv_cls], [head.conv_bbox])
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [8, 11])
    saved = CheckpointManager(out).save(model, optimizer, scheduler, 1, {"mAP": 0.0}, custom_filename="checkpoint.pth")
    config.save(publish_checkpoint(saved, out / "published").with_suffix(".json"))


def main() -> None:
    args = make_parser(__doc__).parse_args()
    out, tiles = args.out.resolve(), sorted(args.tiles.glob("*.png"))
    config = TrainingExperimentConfig.load(Path(oriented_det.__file__).parent / "configs" / args.recipe)
    config.model.pretrained_backbone = False  # It would download ImageNet weights.
    config.class_names = sorted(CLASSES if args.tiny else DOTA_V1_CLASSES)
    config.num_classes = len(config.class_names)
    if args.tiny:
        config.model.backbone = "cspnext_tiny" if "rtmdet" in config.model_type else "resnet18"
        config.model.retinanet_stacked_convs = 1
        config.preprocessing.target_size, config.production.overlap_pixels = [128, 128], 32
    vars(config.model).update(args.set)

    def pixels(tile: Path) -> torch.Tensor:
        return preprocess_image(tile, preprocessing=get_preprocessing_params(config))[0]

    if not args.scene:
        torch.set_num_threads(1)
        save_random_checkpoint(config, pixels(tiles[0]), args.tiny, out)
    model, _, names = load_model_from_checkpoint(str(out / "checkpoint.pth"), str(out / "checkpoint.json"), "cpu")
    model.final_nms_use_cpu = not args.scene  # Its default NMS estimates IoU from samples. This one is exact.

    def detect(tile: Path) -> list[list]:
        rows = []
        for found in run_inference(model, pixels(tile), "cpu", score_threshold=0):
            corners = [value for point in found["rbox"].to_polygon().points for value in point]
            rows.append(row(names[found["label"] - 1], found["score"], corners))
        return rows

    def count_in_scene() -> int:
        model.score_threshold, image = args.score, Image.open(args.scene).convert("RGB")
        # A batch of one tile is its fastest on a CPU.
        options = {"score_threshold": args.score, "nms_threshold": 0.1, "window_batch_size": 1}
        return len(run_inference_sliding_window(model, image, "cpu", get_preprocessing_params(config), **options))

    if args.scene:
        time_scene(out, lambda: detect(tiles[0]), count_in_scene)
    else:
        write_detections(out, tiles, detect)


if __name__ == "__main__":
    main()
