import base64
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest

from rretina.evaluation.charts import downsample_curve
from rretina.evaluation.curves import Curve
from rretina.evaluation.report import write_report
from rretina.images.io import write_image


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.sources, self.text = set(), set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def pictures(self, kind):
        return [base64.b64decode(source.partition(",")[2]) for source in self.sources if f"image/{kind}" in source]


@pytest.fixture
def report(score_case, tmp_path):
    def write(objects, detections, **options):
        write_report(tmp_path / "report.html", score_case(objects, detections), **options)
        return Page(tmp_path / "report.html")

    return write


@pytest.fixture
def images(tmp_path):
    (tmp_path / "val" / "images").mkdir(parents=True)
    return tmp_path / "val" / "images"


def test_names_stay_text_and_nothing_is_fetched(report, images):
    name, scene = "<script>$\\x'onload='&\u8239", "<i>&amp"
    write_image(images / f"{scene}.png", np.zeros((100, 300, 3), np.uint8))
    page = report({scene: [(name, 0, 0), (name, 0, 50)]}, {name: [(scene, 0.9, 0), (scene, 0.95, 200)], "<u>": []})
    assert page.text.count(name) == 7 and page.text.count(scene) == 2
    assert not page.tags & {"script", "i", "u", "link"} and "onload" not in page.attributes
    assert len(page.sources) == 3 and all(source.startswith("data:") for source in page.sources)


def test_crops_show_the_places_of_the_errors(report, images):
    pixels = np.zeros((100, 600, 3), np.uint8)
    pixels[10:30, 200:220], pixels[10:30, 400:420] = (0, 0, 255), (255, 255, 255)
    write_image(images / "a.png", pixels)
    page = report({"a": [("ship", 0, 200)]}, {"ship": [("a", 0.9, 400), ("a", 0.8, 5000)]})
    miss, false_alarm = (cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1)[..., ::-1] for jpeg in page.pictures("jpeg"))
    assert miss[60, 120] == pytest.approx((0, 0, 255), abs=10)
    assert false_alarm[60, 120] == pytest.approx((255, 255, 255), abs=10)


def test_a_damaged_image_costs_only_its_crops(report, images, caplog):
    (images / "a.png").write_bytes(b"not a picture")
    page = report({"a": [("ship", 0, 0)]}, {"ship": []})
    assert "Confusion matrix" in page.text and not page.pictures("jpeg")
    assert "a.png" in caplog.text


def test_loss_curves_are_there_even_with_nothing_to_score(report):
    metrics = [{"step": step, "loss": 1 / step, "box_loss": None if step == 2 else 0.5} for step in range(1, 1001)]
    page = report({"a": [("ship", 1, 0)]}, {"ship": []}, metrics=metrics)
    assert len(page.pictures("svg")) == 2 and "box losslast: 0.500" in page.text
    assert "only difficult objects: ship" in page.text


def test_the_best_f1_dot_lies_on_the_drawn_curve_however_many_weak_detections_follow():
    random = np.random.default_rng(0)
    true = np.r_[random.random(900) < np.linspace(1, 0, 900), np.zeros(50_000, bool)]
    curve = Curve.trace(np.linspace(1, 0.05, len(true)), true, ~true, 500)
    best = curve.best_point()
    points = list(zip(*downsample_curve(curve, best), strict=True))
    assert (best.recall, best.precision) in points and 300 < len(points) < 410
    assert points[-1] == (curve.recall[-1], curve.precision[-1])
