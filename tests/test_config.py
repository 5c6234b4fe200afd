import json
import re
from pathlib import Path

import pytest

import rretina
from rretina import Config, UserError, load_config
from rretina.config import flat_settings, parse_assignments

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("path", sorted((ROOT / "cfgs").glob("*.py")), ids=lambda path: path.stem)
def test_a_recipe_loads_by_name_and_by_path_and_shows_its_main_settings(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(path.stem) == load_config(path) == load_config(f"cfgs/{path.name}")
    assert load_config(path).name == path.stem
    assert all(f'{key}":' in path.read_text() for key in ("batch_size", "tile_size", "classes"))


def test_the_custom_recipe_differs_from_the_dota_recipe_only_in_its_data():
    dota, custom = flat_settings(load_config("res50_dota")), flat_settings(load_config("res50_custom"))
    assert {key for key in dota if dota[key] != custom[key]} == {
        "name",
        "data.root",
        "data.classes",
        "data.heading_classes",
    }


def test_the_ancestors_recipe_has_its_anchor_count():
    assert rretina.TargetAssigner(load_config("res50_dota_rotated_anchors")).anchors.shape == (1_681_218, 5)


@pytest.mark.parametrize(
    ("key", "nearest"),
    [
        ("train.bach_size", "train.batch_size"),
        ("batch_size", "train.batch_size"),
        ("model.tile_size", "data.tile_size"),
        ("trian.epochs", "train.epochs"),
        ("learningrate", "train.learning_rate"),
    ],
)
def test_an_unknown_key_suggests_the_nearest(key, nearest):
    with pytest.raises(UserError, match=f"Did you mean '{nearest}'"):
        Config().updated({key: 1})


def test_a_mistake_in_a_file_names_the_file_and_line(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("from rretina import Config\n\nconfig = Config(train={'epoch': 3})\n")
    with pytest.raises(UserError, match=r"mine.py, line 3: Unknown setting 'train.epoch'. Did you mean 'train.epochs'"):
        load_config(path)
    path.write_text("config = 3\n")
    with pytest.raises(UserError, match="must define"):
        load_config(path)
    with pytest.raises(UserError, match="Did you mean 'res50_dota'"):
        load_config("res50_doat")


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("train.learning_rate=1e-3", 0.001),
        ("train.recompute=true", True),
        ("train.crop_size=none", None),
        ("model.head_norm=none", "none"),
        ("model.weights=timm/resnet18.a1_in1k", "timm/resnet18.a1_in1k"),
        ("data.classes=ship,small-vehicle", ("ship", "small-vehicle")),
        ("data.classes=[ship, plane]", ("ship", "plane")),
        ("data.classes=0,1", ("0", "1")),
        ("data.root=2024", "2024"),
        ("data.scales=0.5", (0.5,)),
        ("data.scales=[0.5,1]", (0.5, 1.0)),
        ("data.val_split=0.2", "0.2"),
        ("data.val_split=none", "none"),
    ],
)
def test_set_reads_values_as_people_type_them(assignment, expected):
    assert flat_settings(Config().updated(parse_assignments([assignment])))[assignment.split("=")[0]] == expected


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("train.batch_size=0", "train.batch_size: .*greater than 0"),
        ("train.learning_rate=nan", "train.learning_rate: .*finite"),
        ("data.tile_overlap=800", "must be below tile_size"),
        ("model.detector=yolo", "model.detector: .*retinanet"),
        ("model.weights=none", "frozen_stages=0"),
        ("model.stages=2", "model.stages: .*greater than or equal to 3"),
        ("train.epochs", "KEY=VALUE"),
    ],
)
def test_a_bad_value_names_its_cause(assignment, cause):
    with pytest.raises(UserError, match=cause):
        Config().updated(parse_assignments([assignment]))


@pytest.mark.parametrize("path", sorted((ROOT / "cfgs").glob("*.py")), ids=lambda path: path.stem)
def test_updated_replaces_recipe_weights_when_backbone_changes(path):
    recipe, change = load_config(path.stem), {"model.backbone": "mobilenetv2"}
    assert recipe.updated(change).model.weights == (recipe.model.weights and "imagenet")
    assert recipe.updated({"model.backbone": recipe.model.backbone}) == recipe
    assert recipe.updated(change | {"model.weights": "mine"}).model.weights == "mine"
    assert recipe.updated({"model.weights": "mine"}).updated(change).model.weights == "mine"


def test_a_runs_json_loads_as_a_config(tmp_path):
    config = load_config("res50_dota_rotated_anchors")
    (tmp_path / "config.json").write_text(json.dumps(config.model_dump()))
    assert load_config(tmp_path / "config.json") == config


def test_the_manual_lists_exactly_the_settings():
    documented = re.findall(r"^\| `([a-z_.]+)` \|", (ROOT / "docs" / "configs.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(flat_settings(Config()))


@pytest.mark.parametrize(("changes", "name"), [("{}", "mine"), ("{'name': 'chosen'}", "chosen")])
def test_a_config_built_on_a_recipe_gets_a_name_of_its_own(tmp_path, changes, name):
    (tmp_path / "mine.py").write_text(f"import rretina\nconfig = rretina.load_config('demo').updated({changes})")
    assert load_config(tmp_path / "mine.py").name == name


def test_an_explicit_name_is_kept_beside_a_file_of_that_name_and_is_not_inherited(tmp_path):
    (tmp_path / "ships.py").write_text("import rretina\nconfig = rretina.Config(name='fleet')")
    (tmp_path / "mine.py").write_text("import rretina\nconfig = rretina.Config(name='ships')")
    (tmp_path / "child.py").write_text(f"import rretina\nconfig = rretina.load_config({str(tmp_path / 'ships.py')!r})")
    assert [load_config(tmp_path / f"{stem}.py").name for stem in ("ships", "mine", "child")] == [
        "fleet",
        "ships",
        "child",
    ]


def test_one_bad_item_gives_one_message():
    with pytest.raises(UserError, match=r"^data.scales: Input should be a finite number, got nan.$"):
        Config(data={"scales": [float("nan")]})
    with pytest.raises(UserError, match="at least 1 item"):
        Config(data={"scales": []})
