import collections
import contextlib
import os
import pickle
import pickletools
import zipfile

import numpy as np
import pytest

from rretina import UserError
from rretina.model.importers.checkpoint import read_checkpoint
from rretina.model.importers.python_config import read_python_config
from rretina.model.importers.torch_file import read_torch_file
from tests.model.importers.originals import as_stream, as_zip, config_text, zip_members

in_both_formats = pytest.mark.parametrize(
    "pack", [as_stream, lambda pickled: as_zip({"data.pkl": pickled})], ids=["stream", "zip"]
)


@pytest.fixture
def file_of(tmp_path):
    def write(content):
        (tmp_path / "file.pth").write_bytes(content)
        return tmp_path / "file.pth"

    return write


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@in_both_formats
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_file_that_tries_to_run_code_runs_none(pack, protocol, file_of, tmp_path):
    pickled = pickle.dumps({"meta": Trap(tmp_path / "ran"), "epoch": 3}, protocol)
    with pytest.raises(UserError, match=r"names '\w+\.mkdir'"):
        read_checkpoint(file_of(pack(pickled)))
    assert read_torch_file(file_of(pack(pickled)), skip_unknown=True) == {"meta": {}, "epoch": 3}
    assert not (tmp_path / "ran").exists()
    pickle.loads(pickled)
    assert (tmp_path / "ran").exists(), "the trap must work on Python's own unpickler"


@in_both_formats
def test_what_training_leaves_in_a_checkpoint_does_not_stop_the_reader(pack, file_of):
    plain = {
        "text": "船",
        "numbers": [1, -300, 70_000, 2**40, 0.5],
        "nested": ((), (None,), (True, False), (1, 2, 3, 4)),
    }
    extras = [np.float64(0.5), np.arange(3), collections.Counter([8, 11]), {1, 2}, {0: "a parameter's state"}]
    content = read_torch_file(file_of(pack(pickle.dumps(collections.OrderedDict(plain=plain, extras=extras), 2))))
    assert content["plain"] == plain


BOMBS = {
    "a memo index of 2^32": b"Nr\xff\xff\xff\xff",
    "a key nested 300,000 deep": b"})" + b"\x85" * 300_000 + b"Ns",
    "a key that doubles 100 times": b"})q\x00" + b"h\x00\x86q\x00" * 100 + b"Ns",
    "a text of 4 GB": b"X\xff\xff\xff\xff",
    "attributes for an allowed function": b"ctorch._utils\n_rebuild_tensor_v2\nN}X\x0c\0\0\0__defaults__)s\x86b",
    "a tensor of 2^62 values": b"ctorch._utils\n_rebuild_tensor_v2\n(NK\x00J\xff\xff\xff\x7f2\x86K\x002\x86tR",
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_pickle_bomb_is_an_error(bomb, file_of):
    with pytest.raises(UserError, match="Cannot import"):
        read_checkpoint(file_of(as_zip({"data.pkl": b"\x80\x02" + BOMBS[bomb] + b"."})))


def test_an_archive_that_expands_or_a_tensor_past_its_data_is_an_error(checkpoint_of, file_of):
    members = zip_members(checkpoint_of("le135"))
    with pytest.raises(UserError, match="compressed archive"):
        read_checkpoint(file_of(as_zip(members, zipfile.ZIP_DEFLATED)))
    with pytest.raises(UserError, match="larger than its data"):
        read_checkpoint(file_of(as_zip(members | {"data/0": members["data/0"][:-4]})))


@pytest.mark.parametrize("case", ["le90", "le135"], ids=["stream", "zip"])
def test_a_file_cut_short_or_of_another_kind_is_an_error(case, checkpoint_of, file_of):
    whole = checkpoint_of(case).read_bytes()
    for content in b"", whole[:1], whole[:9000], whole[: len(whole) // 2], whole[:-30], b"<html>Not found</html>":
        with pytest.raises(UserError, match="not a PyTorch checkpoint, or is damaged"):
            read_checkpoint(file_of(content))


def mutated(content, random, positions):
    content = bytearray(content)
    for position in sorted(random.choice(positions, random.integers(1, 4)), reverse=True):
        opcode = random.choice(pickletools.opcodes).code.encode("latin-1")
        choices = [opcode, random.bytes(1), b"", opcode + content[position : position + 1], b"\xff"]
        content[position : position + 1] = choices[random.integers(len(choices))]
    return bytes(content)


def test_a_damaged_checkpoint_gives_a_model_or_a_clear_error(checkpoint_of, file_of):
    """Set RRETINA_FUZZ_ROUNDS for a longer search."""
    random, stream = np.random.default_rng(0), checkpoint_of("le90").read_bytes()
    archive, members = checkpoint_of("le135").read_bytes(), zip_members(checkpoint_of("le135"))
    instructions = [position for _, _, position in pickletools.genops(members["data.pkl"])]
    outcomes = collections.Counter()
    for _ in range(int(os.environ.get("RRETINA_FUZZ_ROUNDS", 60))):
        for content in (
            mutated(stream, random, 45_000),
            mutated(archive, random, np.r_[:100, len(archive) - 12_000 : len(archive)]),
            as_zip(members | {"data.pkl": mutated(members["data.pkl"], random, instructions)}),
        ):
            try:
                _, weights = read_checkpoint(file_of(content))
                assert all(np.isfinite(value).all() for value in weights.values())
                outcomes["model"] += 1
            except UserError as error:
                outcomes[str(error).partition(": ")[2][:12]] += 1
    assert outcomes["model"] and len(outcomes) > 3, outcomes


def test_read_checkpoint_survives_damaged_mmengine_metadata(checkpoint_of, file_of):
    """The mutations hit the config's text and the message hub, whose objects mmrotate 0.x does not write."""
    random, members = np.random.default_rng(0), zip_members(checkpoint_of("rtmdet-tiny"))
    pickled, outcomes = members["data.pkl"], collections.Counter()
    config_start, hub_start = pickled.index(b"model = dict("), pickled.index(b"HistoryBuffer")
    for index in range(int(os.environ.get("RRETINA_FUZZ_ROUNDS", 20))):
        if index % 2:
            content = mutated(pickled, random, np.arange(hub_start - 100, hub_start + 1000))
        else:  # A digit keeps the text's length, and most of its syntax.
            content, text = bytearray(pickled), pickled[config_start : config_start + 2500]
            positions = [config_start + offset for offset, byte in enumerate(text) if chr(byte).isdigit()]
            content[random.choice(positions)] = random.choice(list(b"019-e"))
        try:
            _, weights = read_checkpoint(file_of(as_zip(members | {"data.pkl": bytes(content)})))
            assert all(np.isfinite(value).all() for value in weights.values())
            outcomes["model"] += 1
        except UserError as error:
            outcomes[str(error).partition(": ")[2][:12]] += 1
    assert outcomes["model"] and len(outcomes) > 2, outcomes


@in_both_formats
def test_read_torch_file_does_not_call_getattr(pack, file_of):
    call = b"c__builtin__\ngetattr\ncmmengine.logging.history_buffer\nHistoryBuffer\nX\x08\0\0\0__init__\x86R"
    assert read_torch_file(file_of(pack(b"\x80\x02" + call + b"."))) == {}
    with pytest.raises(UserError, match="damaged"):
        read_torch_file(file_of(pack(b"\x80\x02" + call + b")R.")))


def test_any_config_text_gives_values_or_a_clear_error(checkpoint_of):
    random, text = np.random.default_rng(0), config_text(checkpoint_of("le90")).encode()
    for _ in range(100):
        with contextlib.suppress(UserError):
            assert isinstance(read_python_config(mutated(text, random, len(text)).decode("latin-1")), dict)
    for hostile in "a = " + "[" * 50_000, "a = " + "-" * 100_000 + "1", "a = " + "1+" * 90_000 + "1", "a = 1\n" * 10**5:
        with pytest.raises(UserError, match=r"not readable Python|limit"):
            read_python_config(hostile)
