"""Changes to a plain ResNet-18 recipe, each trained for three minutes and scored on dota_other/tune.

python benchmarks/options.py OUT [OPTION ...] [--precision bfloat16]
"""

import argparse
import json
from importlib.resources import files
from pathlib import Path

from _runs import SIX_CLASSES, train
from _timing import real_data

import rretina

WEIGHTS = {"model.weights": "timm/resnet18.tv_in1k", "train.backbone_rate": 0.05}
ALIGNED = WEIGHTS | {"assigner.method": "task_aligned"}
SIZES = {"data.pyramid": "0.5,0.25", "augment.whole_objects": True, "augment.scale": "0.55,1.5"}
OPTIONS: dict[str, dict[str, object]] = {
    "start": {},
    "weights": WEIGHTS,
    "live_norm": WEIGHTS | {"model.backbone_norm": "batch", "train.backbone_rate": 0.2},
    "no_head_norm": WEIGHTS | {"model.head_norm": "none"},
    "task_aligned": ALIGNED,
    "sizes": ALIGNED | SIZES | {"predict.coarse_scales": "0.5,0.25"},
    "layer_norm": ALIGNED | {"model.head_norm": "layer"},
    "muon": ALIGNED | {"model.head_norm": "layer", "train.optimizer": "muon", "train.backbone_rate": 0.2},
}
MINUTES = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("options", nargs="*", metavar="OPTION", help=f"any of {', '.join(OPTIONS)} (default: all)")
    parser.add_argument("--precision", default="float32")
    args = parser.parse_args()

    released = json.loads((files("rretina.training") / "recipes_v1.json").read_bytes())["res18_dota_cpu"]
    start, tune = args.out / "start.json", real_data() / "dota_other" / "tune"
    args.out.mkdir(parents=True, exist_ok=True)
    start.write_text(rretina.Config().updated(released).model_dump_json())
    budget = {"data.root": real_data() / "dota", "data.val_split": "none", "train.max_minutes": MINUTES}
    budget |= {"train.precision": args.precision, "predict.precision": args.precision}
    for name in args.options or OPTIONS:
        train(str(start), args.out / name, budget | OPTIONS[name])
        found = rretina.Detector.load(args.out / name).predict(tune / "images")
        scores = rretina.evaluate(found, tune, classes=SIX_CLASSES)
        print(f"{name}: AP50 {scores.map50:.3f}, AP75 {scores.map75:.3f}", flush=True)


if __name__ == "__main__":
    main()
