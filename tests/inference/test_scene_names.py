from rretina.datasets.load import read_dataset
from rretina.inference.scene_names import name_images
from tests.samples import SHIP, write


def test_predictions_and_labels_spell_an_accent_alike(tmp_path):
    write(tmp_path, {"cafe\u0301.png": (9, 9), "cafe\u0301.txt": SHIP})
    assert list(name_images([tmp_path])) == [read_dataset(tmp_path).scenes[0].name] == ["caf\xe9"]


def test_only_images_that_share_a_name_are_named_by_their_path_from_what_was_asked_for(tmp_path):
    write(tmp_path, dict.fromkeys(("day/a/1.png", "day/b/1.png", "day/b/2.png", "1.png"), (9, 9)))
    assert set(name_images([tmp_path])) == {"1", "day/a/1", "day/b/1", "2"}
    assert set(name_images([tmp_path / "day/a/1.png", tmp_path / "day/b"])) == {"a/1", "b/1", "2"}
    assert set(name_images([tmp_path / "day/b", tmp_path / "day/a/../b/1.png"])) == {"1", "2"}
