import os
import sqlite3
from contextlib import closing

import pytest

from rretina import UserError
from rretina._outputs import DATABASE_NAME, OutputDirectory, read_manifests
from tests.predicting import files

FIRST, SECOND = {"a.txt": b"1", "sub/b.txt": b"1", "same.txt": b"0"}, {"a.txt": b"2", "c.txt": b"2", "same.txt": b"0"}


def commit_files(directory, contents, owner="test", **options):
    with OutputDirectory(directory, owner, **options) as output:
        for name, content in contents.items():
            with output.stage(name) as path:
                path.write_bytes(content)
        output.commit()


def test_commit_replaces_own_files_and_leaves_one_hidden_file(tmp_path):
    commit_files(tmp_path, FIRST)
    commit_files(tmp_path, SECOND)
    assert files(tmp_path) == SECOND and set(os.listdir(tmp_path)) == {*SECOND, DATABASE_NAME}


@pytest.mark.parametrize("name", ["a.txt", "sub/b.txt", "c.txt"])
def test_commit_changes_nothing_if_an_edited_or_foreign_file_would_be_lost(tmp_path, name):
    commit_files(tmp_path / "draft", FIRST)
    directory = (tmp_path / "draft").rename(tmp_path / "final")
    (directory / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} .*--overwrite"):
        commit_files(directory, SECOND)
    assert files(directory) == FIRST | {name: b"mine"}
    commit_files(directory, SECOND, overwrite=True)
    assert files(directory) == SECOND


def test_commit_keeps_edit_of_file_whose_content_is_unchanged(tmp_path):
    commit_files(tmp_path, FIRST)
    (tmp_path / "same.txt").write_text("mine")
    commit_files(tmp_path, SECOND)
    assert files(tmp_path) == SECOND | {"same.txt": b"mine"}
    with pytest.raises(UserError, match=r"same\.txt was edited"):
        commit_files(tmp_path, {})


def test_commit_refuses_files_of_another_owner_and_inputs(tmp_path):
    commit_files(tmp_path, FIRST)
    with pytest.raises(UserError, match="not an earlier output"):
        commit_files(tmp_path, SECOND, owner="other")
    with pytest.raises(UserError, match="is an input"):
        commit_files(tmp_path, SECOND, owner="other", overwrite=True, inputs=[tmp_path / "a.txt"])
    assert files(tmp_path) == FIRST


@pytest.mark.parametrize("move_count", range(2))
@pytest.mark.parametrize("rerun", [FIRST, SECOND])
def test_interrupted_commit_is_marked_unfinished_and_is_no_edit(tmp_path, monkeypatch, move_count, rerun):
    commit_files(tmp_path, FIRST)
    moves, replace = iter(range(move_count)), os.replace
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(os, "replace", lambda *paths: (next(moves), replace(*paths)))
        commit_files(tmp_path, SECOND)
    assert not read_manifests(tmp_path)["test"].finished
    commit_files(tmp_path, rerun)
    assert files(tmp_path) == rerun and read_manifests(tmp_path)["test"].finished


def test_read_manifests_refuses_newer_or_damaged_database(tmp_path):
    commit_files(tmp_path, FIRST)
    with closing(sqlite3.connect(tmp_path / DATABASE_NAME)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(UserError, match="Upgrade"):
        read_manifests(tmp_path)
    (tmp_path / DATABASE_NAME).write_text("damaged" * 100)
    with pytest.raises(UserError, match="If it is damaged"):
        read_manifests(tmp_path)
