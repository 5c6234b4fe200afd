"""Published names, with the table pointed at a server on this machine."""

import hashlib
import http.server
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import rretina
from rretina import DOTA_CLASSES, Detector, UserError
from rretina.api.import_model import import_model
from rretina.cli import main
from rretina.model import download
from rretina.model.importers import mmrotate
from rretina.model.importers.checkpoint import read_checkpoint
from rretina.model.importers.python_config import read_python_config
from rretina.model.published import PUBLISHED
from rretina.model.store import find_model, read_config
from tests.model.importers.originals import TILE, assert_same_detections, config_text

NAME = "retinanet-r50-dota"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.server.last_path = self.path
        self.do_HEAD(self.server.failures.pop() if self.server.failures else None)
        self.wfile.write(self.server.content)

    def do_HEAD(self, status=None):
        self.send_response(status or self.server.status)
        self.send_header("Content-Length", str(len(self.server.whole)))
        self.send_header("ETag", f'"{hashlib.sha256(self.server.whole).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(checkpoint_of, monkeypatch, tmp_path):
    """Serves a tiny checkpoint as NAME. Its `meta` has no config, and names a class that the reader does not list."""
    checkpoint = checkpoint_of("le90")
    description = mmrotate.describe(
        read_python_config(config_text(checkpoint)), ("plane", "tennis-court", "large-vehicle")
    )
    content = checkpoint.read_bytes().replace(b"X\x06\0\0\0config", b"X\x03\0\0\0oddcmmcv.old\nThing\nX\x01\0\0\0x")
    assert content != checkpoint.read_bytes()
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.whole, server.content = 0, 200, content, content
        server.failures = []
        monkeypatch.setattr(download, "_RETRY_DELAYS", (0, 0))
        url, sha256 = f"http://127.0.0.1:{server.server_port}/tiny.pth", hashlib.sha256(content).hexdigest()[:8]
        entry = replace(PUBLISHED[NAME], url=url, sha256=sha256, describe=lambda: description)
        monkeypatch.setitem(PUBLISHED, NAME, entry)
        monkeypatch.setenv("RRETINA_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def cached_files(tmp_path):
    return sorted(path.name for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.suffix != ".lock")


def test_a_name_is_downloaded_once_and_works_everywhere(server, generated_data, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(find_model, [NAME] * 3))) == 1
    assert cached_files(tmp_path) == ["model.json", "weights.safetensors"]
    assert_same_detections(Detector.load(NAME).predict(TILE), "le90")
    assert main(["predict", NAME, str(TILE), "--out", "map"]) == 0
    assert (tmp_path / "map" / "Task1_plane.txt").read_text()

    settings = {"train.init": NAME, "model.backbone_width": 0.125, "model.fpn_channels": 8, "model.head_channels": 8}
    rretina.train("demo", generated_data, "run", steps=1, settings=settings)
    assert read_config("run").model.box_coder == "xywha"
    assert server.requests == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cut short", "Cannot download|SHA-256"), ("changed", "SHA-256 differs"), ("missing", "HTTP status 404")],
)
def test_a_broken_download_leaves_nothing_and_can_be_tried_again(fault, cause, server, tmp_path):
    server.status = 404 if fault == "missing" else 200
    server.content = server.whole[:300_000] if fault == "cut short" else server.whole[:-1] + b"?"
    with pytest.raises(UserError, match=cause):
        find_model(NAME)
    assert cached_files(tmp_path) == []
    server.status, server.content = 200, server.whole
    assert read_config(NAME).name == NAME


def test_download_retries_server_errors_then_names_other_host(server):
    server.failures = [503] * 5
    with pytest.raises(UserError, match=r"HTTP status 503.*rtmdet-s-dota-3x has the same classes.* on huggingface.co"):
        find_model(NAME)
    assert server.requests == 3
    assert read_config(NAME).name == NAME and server.requests == 6


def test_download_honours_hub_endpoint_and_offline_mode(server, tmp_path):
    """The Hub client reads its variables on import, so each case runs in a new process."""
    script = f"""if True:
        from dataclasses import replace
        from pathlib import Path
        from rretina.model.download import PUBLISHED, download_checkpoint
        name = "retinanet-r50-dota-3x"
        PUBLISHED[name] = replace(PUBLISHED.pop(name), sha256="{PUBLISHED[NAME].sha256}")
        print(download_checkpoint(name, Path("unused")).stat().st_size)
    """

    def run_download(offline):
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        environment = os.environ | hub | {"HF_HUB_OFFLINE": offline, "HF_HUB_DISABLE_TELEMETRY": "1"}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert "UserError: Cannot download" in run_download("1").stderr and server.requests == 0
    assert run_download("0").stdout == run_download("1").stdout == f"{len(server.whole)}\n"
    assert server.last_path.startswith("/dl4eo/oriented-det-pretrained/resolve/")


def test_what_a_killed_process_left_is_not_taken_for_a_model(server, tmp_path):
    folder = find_model(NAME)
    (folder / "model.json").unlink()
    folder.with_name(f".{folder.name}.partial").write_bytes(server.whole[:1000])
    assert find_model(NAME) == folder
    assert (server.requests, cached_files(tmp_path)) == (2, ["model.json", "weights.safetensors"])


def test_a_cache_that_cannot_be_written_is_named(server, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(UserError, match=r"Cannot keep .* in .*cache.*RRETINA_CACHE"):
        find_model(NAME)


def test_an_import_that_cannot_finish_can_be_run_again(checkpoint_of, tmp_path):
    resource = pytest.importorskip("resource")
    checkpoint, limits = checkpoint_of("le90"), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(UserError, match=r"Cannot write .*out"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            import_model(checkpoint, tmp_path / "out")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert import_model(checkpoint_of("le90"), tmp_path / "out") == read_config(tmp_path / "out")


def test_offline_the_error_gives_a_way_that_works(server, monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/tiny.pth"
        monkeypatch.setitem(PUBLISHED, NAME, replace(PUBLISHED[NAME], url=url))
        with pytest.raises(UserError, match=re.escape(url)) as raised:
            find_model(NAME)
        (tmp_path / "tiny.pth").write_bytes(server.whole)
        assert main(re.search("`rretina (import .*?)`", str(raised.value))[1].split()) == 0
        assert find_model(NAME).resolve() == (tmp_path / NAME).resolve()


def test_a_path_that_exists_wins_over_a_name(server, checkpoint_of, tmp_path):
    import_model(checkpoint_of("atss"), tmp_path / NAME)
    assert read_config(NAME).anchors.per_cell == 1
    assert server.requests == 0


def test_a_misspelt_name_or_a_checkpoint_gets_a_hint(checkpoint_of):
    with pytest.raises(UserError, match="Did you mean 'atss-r50-dota'"):
        find_model("atss_r50_dota")
    with pytest.raises(UserError, match="is a PyTorch checkpoint"):
        find_model(checkpoint_of("le90"))


@pytest.mark.parametrize(
    ("case", "settings", "fields", "cause"),
    [
        ("rtmdet-tiny", {}, {}, None),
        ("rtmdet-oriented-det", {}, {}, None),
        ("rtmdet-tiny", {"model.box_coder": "log_distances"}, {}, "model.box_coder=distances"),
        ("rtmdet-tiny", {"data.classes": "tennis-court,plane,large-vehicle"}, {}, "classes="),
        ("rtmdet-tiny", {}, {"bgr": False}, "bgr=True"),
        ("rtmdet-m", {}, {"epsilons": dict.fromkeys(("backbone", "neck", "head"), 1e-5)}, "epsilons="),
        ("rtmdet-oriented-det", {"anchors.offset": 0}, {}, "anchors.offset=0.5"),
        ("rtmdet-oriented-det", {"data.classes": "plane,large-vehicle,tennis-court"}, {}, "classes="),
        ("le90", {"anchors.offset": 0.5}, {}, "anchors.offset=0"),
    ],
)
def test_read_checkpoint_rejects_published_file_that_contradicts_table(case, settings, fields, cause, checkpoint_of):
    description = read_checkpoint(checkpoint_of(case))[0]
    known = replace(description, config=description.config.updated(settings), **fields)
    with pytest.raises(UserError, match=f"declares {cause}") if cause else nullcontext():
        assert read_checkpoint(checkpoint_of(case), known=known)[0] is known


def test_read_checkpoint_rejects_published_file_with_other_tensors(checkpoint_of, tmp_path):
    path = shutil.copy(checkpoint_of("rtmdet-oriented-det"), tmp_path)  # Without its config, as on the Hub.
    with pytest.raises(UserError, match=r"stem\.0\.conv\.weight has the shape"):
        read_checkpoint(Path(path), known=PUBLISHED["rtmdet-s-dota-3x"].describe())


def test_the_table_agrees_with_itself():
    for model in PUBLISHED.values():
        data = model.describe().config.data
        assert model.url.startswith("https://") and model.url.endswith(f"-{model.sha256[:8]}.pth")
        assert set(data.classes) == ({"ship"} if model.dataset == "HRSC2016" else set(DOTA_CLASSES))
        assert len(data.scales) == 1
