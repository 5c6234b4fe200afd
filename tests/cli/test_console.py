import json
import os
import subprocess
import sys

from rretina.cli import main
from rretina.cli._console import print_table
from tests.samples import SHIP, write

TITLE = "\x1b]0;x\x07\x9b2J\r"


def test_control_characters_in_names_are_escaped_in_lines_tables_and_errors(tmp_path, capsys):
    write(tmp_path, {"data/a.txt": SHIP, f"data/{TITLE}.png": (9, 9), "data/a.png": (99, 99)})
    write(tmp_path, {f"found/Task1_{TITLE}.txt": "a 0.5 0 0 9 0 9 9 0 9\n"})
    main(["check", str(tmp_path / "data")])
    main(["evaluate", str(tmp_path / "found"), str(tmp_path / "data")])
    main(["check", str(tmp_path / TITLE)])
    printed = "".join(capsys.readouterr())
    assert printed.count(r"\x1b]0;x\x07\x9b2J\r") >= 3 and not set("\x1b\x07\x9b\r") & set(printed)


def test_print_table_keeps_names_and_numbers_whole_in_narrow_console(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "40")
    row = ["ground-track-field", *["0.125"] * 11]
    print_table(["class", *["metric"] * 11], [row])
    assert capsys.readouterr().out.splitlines()[-1].split() == row


def test_a_closed_output_does_not_end_the_work(tmp_path):
    write(
        tmp_path, {"data/a.txt": SHIP, "data/a.png": (99, 99), "found/Task1_ship.txt": "a 0.5 10 10 40 10 40 20 10 20"}
    )
    reader, writer = os.pipe()
    os.close(reader)
    for words, key in (["evaluate", "found", "data"], "map50"), (["check", "data"], "objects"):
        command = [sys.executable, "-m", "rretina", *words, "--json", f"{key}.json"]
        result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, cwd=tmp_path)
        assert (result.returncode, result.stderr) == (0, b"")
        assert json.loads((tmp_path / f"{key}.json").read_text())[key] == 1
    os.close(writer)
