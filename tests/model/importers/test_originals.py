import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import rretina
from rretina import Detector, UserError
from rretina.api.import_model import import_model
from rretina.model.importers import mmrotate, oriented_det
from rretina.model.importers.checkpoint import read_checkpoint
from rretina.model.importers.python_config import read_python_config
from rretina.model.importers.torch_file import read_torch_file
from rretina.model.store import read_model
from tests.model.importers.originals import CASES, TILE, as_zip, assert_same_detections, config_text, zip_members


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir() if path.is_dir()))
def test_an_imported_model_gives_the_originals_detections(case, imported):
    assert_same_detections(Detector.load(imported(case)).predict(TILE), case)


@pytest.mark.parametrize("options", [{}, {"raw": True}], ids=["with NMS", "raw"])
def test_its_export_gives_them_too(options, imported, tmp_path):
    pytest.importorskip("tf2onnx")
    path = rretina.export(imported("le135"), tmp_path / "model.onnx", **options)
    assert_same_detections(Detector.load(path).predict(TILE), "le135")


def test_the_commands_need_neither_tensorflow_nor_pytorch(checkpoint_of, tmp_path):
    script = f"""
import sys
sys.modules["tensorflow"] = sys.modules["torch"] = None
from rretina.cli import main
words = ["import", {str(checkpoint_of("le90"))!r}, {str(tmp_path / "model")!r}, "--classes", "a, b,c"]
sys.exit(main(["models"]) or main(words))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    for text in (
        "retinanet-r50-dota ",
        "mmrotate",
        "76.50",
        "authors' published score",
        "academic use only",
        "3 classes",
    ):
        assert text in result.stdout
    assert read_model(tmp_path / "model")[0].data.classes == ("a", "b", "c")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("'RotatedRetinaNet'", "'OrientedRCNN'", "model.type = 'OrientedRCNN'"),
        ("'RotatedRetinaHead'", "'CSLRRetinaHead'", "model.bbox_head.type = 'CSLRRetinaHead'"),
        ("'ResNet'", "'SwinTransformer'", "model.backbone.type = 'SwinTransformer'"),
        ("style='pytorch'", "style='caffe'", "model.backbone.style = 'caffe'"),
        ("style='pytorch'", "dilations=(1, 1, 1, 2)", "model.backbone.dilations.3 = 2"),
        ("style='pytorch'", "dcn=dict(type='DCN')", "model.backbone.dcn"),
        ("style='pytorch'", "novelty=1", "model.backbone.novelty = 1 .an unknown setting"),
        ("type='BN'", "type='BN', eps=1e-3", "model.backbone.norm_cfg.eps"),
        ("'on_input'", "'on_lateral'", "model.neck.add_extra_convs = 'on_lateral'"),
        ("'on_input'", "False", "model.neck.add_extra_convs = False"),
        ("num_outs=5", "num_outs=5, upsample_cfg=dict(mode='bilinear')", "model.neck.upsample_cfg"),
        ("strides=[8, 16,", "strides=[4, 16,", "anchor_generator.strides"),
        ("use_sigmoid=True", "use_sigmoid=False", "loss_cls.use_sigmoid"),
        ("edge_swap=True", "add_ctr_clamp=True", "bbox_coder.add_ctr_clamp"),
        ("type='RResize'", "type='Equalize'", "pipeline.type = 'Equalize'"),
        ("depth=18", "depth=9 * 2", "model.backbone.depth = code on line"),
        pytest.param("depth=18", "depth=0x" + "f" * 9000, "model.backbone.depth", id="a huge number"),
        ("depth=18", "depth=34", "no tensor backbone.layer1.2.conv1.weight"),
        ("stacked_convs=2", "stacked_convs=1", "a layer that rretina does not reproduce: bbox_head.cls_convs.1"),
        ("feat_channels=8", "feat_channels=16", r"cls_convs.0.conv.weight has the shape \[8, 8, 3, 3\]"),
        ("feat_channels=8", "feat_channels=100000", "model.head_channels: .* 4096"),
        ("feat_channels=8", "feat_channels=4096", "limit of 200,000,000 weights"),
        ("num_classes=3", "num_classes=15", "15 classes, but 3 names.*--classes"),
        ("angle_version = ", "_base_ = ", "inherits from other files"),
        ("angle_version = ", "model['neck'] = ", r"line \d+ of its config is code"),
        ("angle_version = ", "angle_version = (", "not readable Python"),
    ],
)
def test_what_we_would_not_reproduce_of_mmrotate_is_refused_by_name(old, new, cause, checkpoint_of, tmp_path):
    text = config_text(checkpoint_of("le90"))
    assert old in text
    (tmp_path / "config.py").write_text(text.replace(old, new))
    with pytest.raises(UserError, match=cause):
        import_model(checkpoint_of("le90"), tmp_path / "model", tmp_path / "config.py")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("section", "changes", "cause"),
    [
        (None, {"model_type": "oriented_rcnn"}, "model_type = 'oriented_rcnn'"),
        (None, {"class_names": None}, "--classes"),
        (None, {"_base_": ["other.json"]}, "inherits from other files"),
        ("model", {"backbone": "resnext50_32x4d"}, "model.backbone = 'resnext50_32x4d'"),
        ("model", {"fpn_extra_level": False}, "model.fpn_extra_level = False"),
        ("model", {"anchor_scales_per_octave": None, "anchor_scales": [4, 8]}, "model.anchor_scales"),
        ("production", {"nms_class_agnostic": True}, "production.nms_class_agnostic"),
        ("preprocessing", {"target_size": [960, 960]}, "preprocessing.target_size"),
    ],
)
def test_what_we_would_not_reproduce_of_oriented_det_is_refused_by_name(section, changes, cause):
    values = json.loads((CASES / "oriented-det" / "checkpoint.json").read_text())
    (values[section] if section else values).update(changes)
    with pytest.raises(UserError, match=cause):
        oriented_det.describe(values)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("'mmdet.RTMDet'", "'mmdet.RetinaNet'", "model.type = 'RetinaNet'"),
        ("'SiLU'", "'ReLU'", "model.backbone.act_cfg.type = 'ReLU'"),
        ("'SyncBN'", "'GN'", "norm_cfg.type = 'GN'"),
        ("share_conv=True", "share_conv=False", "share_conv = False"),
        ("with_objectness=False", "with_objectness=True", "with_objectness = True"),
        ("share_conv=True", "angle_coder=dict(type='CSLCoder')", "angle_coder.type = 'CSLCoder'"),
        ("channel_attention=True", "spp_kernel_sizes=(3, 5, 7)", "spp_kernel_sizes.0 = 3"),
        ("deepen_factor=0.167", "deepen_factor=0.5", "deepen_factor = 0.5"),
        ("deepen_factor=0.167", "deepen_factor=0.33", "no tensor backbone.stage2.1.blocks.1"),
        ("widen_factor=0.125", "widen_factor=0.25", r"stem.0.conv.weight has the shape \[4, 3, 3, 3\]"),
        ("stacked_convs=2", "stacked_convs=1", "does not reproduce: bbox_head.cls_convs.0.1"),
        ("'mmdet.Pad'", "'mmdet.Equalize'", "pipeline.4.type = 'Equalize'"),
    ],
)
def test_import_model_rejects_unsupported_mmengine_settings(old, new, cause, checkpoint_of, tmp_path):
    text = config_text(checkpoint_of("rtmdet-tiny"))
    assert old in text
    (tmp_path / "config.py").write_text(text.replace(old, new))
    with pytest.raises(UserError, match=cause):
        import_model(checkpoint_of("rtmdet-tiny"), tmp_path / "model", tmp_path / "config.py")


def test_import_model_reads_scoped_types_and_capitalized_classes_key(checkpoint_of, imported, tmp_path):
    members = zip_members(checkpoint_of("rtmdet-tiny"))
    assert b"\0classes" in members["data.pkl"]
    members["data.pkl"] = members["data.pkl"].replace(b"\0classes", b"\0CLASSES")
    (tmp_path / "rtmdet-tiny.pth").write_bytes(as_zip(members))
    text = config_text(checkpoint_of("rtmdet-tiny")).replace("type='mmdet.", "_scope_='mmdet', type='")
    (tmp_path / "config.py").write_text(text)
    config = import_model(tmp_path / "rtmdet-tiny.pth", tmp_path / "model", tmp_path / "config.py")
    assert config == read_model(imported("rtmdet-tiny"))[0]


def test_read_weights_rejects_shared_kernels_that_differ(checkpoint_of):
    path = checkpoint_of("rtmdet-tiny")
    description, content = read_checkpoint(path)[0], read_torch_file(path)
    state = content["state_dict"]
    state["bbox_head.cls_convs.1.0.conv.weight"] = state["bbox_head.reg_convs.0.0.conv.weight"]
    with pytest.raises(UserError, match=r"cls_convs\.1\.0\.conv\.weight differs"):
        description.read_weights(content)


def test_oriented_dets_config_is_found_in_its_run_folder(checkpoint_of, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    checkpoint = shutil.copy(checkpoint_of("oriented-det"), tmp_path / "checkpoints" / "best_mAP_0.42.pth")
    with pytest.raises(UserError, match=r"best_mAP_0\.42\.json is not beside it.*--config"):
        import_model(checkpoint, tmp_path / "model")
    shutil.copy(CASES / "oriented-det" / "checkpoint.json", tmp_path / "config.json")
    assert import_model(checkpoint, tmp_path / "model").data.classes == ("large-vehicle", "plane", "tennis-court")


def test_a_config_may_use_names_and_hold_code_where_it_does_not_matter(checkpoint_of, tmp_path):
    text, trap = config_text(checkpoint_of("le90")), tmp_path / "ran"
    written = f"import os\nversion = 'le90'\nroot = open({str(trap)!r}, 'w')\nstyle = dict(style='pytorch')\n"
    written += text.replace("angle_range='le90'", "angle_range=version").replace("style='pytorch'", "**style")
    assert mmrotate.describe(read_python_config(written), None, list("abc")) == mmrotate.describe(
        read_python_config(text), tuple("abc")
    )
    assert not trap.exists()


def test_a_checkpoint_without_its_config_or_with_diverged_weights_says_so(checkpoint_of, imported, tmp_path):
    members, path = zip_members(checkpoint_of("le135")), tmp_path / "changed.pth"
    path.write_bytes(as_zip(members | {"data.pkl": members["data.pkl"].replace(b"\0config", b"\0absent")}))
    with pytest.raises(UserError, match=r"holds no config.*--config"):
        import_model(path, tmp_path / "model")
    (tmp_path / "config.py").write_text(config_text(checkpoint_of("le135")))
    import_model(path, tmp_path / "model", tmp_path / "config.py")
    np.testing.assert_equal(read_model(tmp_path / "model")[1], read_model(imported("le135"))[1])

    path.write_bytes(as_zip(members | {"data/0": b"\xff" * len(members["data/0"])}))
    with pytest.raises(UserError, match=r"backbone\.conv1\.weight is not finite"):
        import_model(path, tmp_path / "other")


def test_nothing_is_overwritten(checkpoint_of, imported):
    for out in imported("le90"), checkpoint_of("le90"):
        with pytest.raises(UserError, match=r"holds other files|is a file"):
            import_model(checkpoint_of("oc"), out)
