"""The AP of half-precision prediction beside float32's: python benchmarks/precision.py RUN [PRECISION ...]

It scores dota/val on the CPU, where float16 is very slow, and exits with 1 if AP50 moves by more than 0.003.
"""

import sys

from _timing import real_data

import rretina

_ALLOWED = 0.003


def map50(run: str, precision: str) -> float:
    detector, scenes = (
        rretina.Detector.load(run, gpus=[], settings={"predict.precision": precision}),
        real_data() / "dota",
    )
    return rretina.evaluate(detector.predict(scenes / "val" / "images", scales=[1]), scenes, split="val").map50


if __name__ == "__main__":
    run, *precisions = sys.argv[1:]
    reference, changes = map50(run, "float32"), []
    print(f"float32: AP50 {reference:.4f}", flush=True)
    for precision in precisions or ("bfloat16", "float16"):
        changes.append(map50(run, precision) - reference)
        print(f"{precision}: {changes[-1]:+.4f}", flush=True)
    sys.exit(int(max(map(abs, changes)) > _ALLOWED))
