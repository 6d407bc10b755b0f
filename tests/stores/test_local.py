import errno
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.stores.local import LocalResultStore
from tests.support.stores import read_all


@pytest.fixture
def store(tmp_path):
    return LocalResultStore(tmp_path / "results")


@pytest.mark.parametrize("key", ["../x", "a/../../x", "{folder}/x", "a//x", "./x", "a/", "", "C:x", "a\\x", "a\0"])
def test_a_key_cannot_leave_the_folder(store, tmp_path, key):
    key = key.format(folder=tmp_path)
    for call in (lambda key: store.write(key, [b"x"]), store.open, store.exists, store.delete):
        with pytest.raises(ConfigError, match="not a store key"):
            call(key)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_files_follow_the_umask(store, umask, mode):
    before = os.umask(umask)
    try:
        store.write("a/x", [b"x"])
    finally:
        os.umask(before)
    assert stat.S_IMODE(store.local_path("a/x").stat().st_mode) == mode


def test_a_write_in_progress_is_unfinished_and_not_listed(store):
    seen = []

    def chunks():
        yield b"x"
        seen.extend([list(store.list("")), [write.key for write in store.unfinished("a/")]])

    store.write("a/r/x", chunks())
    assert seen == [[], ["a/r/x"]]
    assert list(store.unfinished("")) == []


def test_an_interrupted_write_leaves_no_file_and_no_folder(store):
    def chunks():
        yield b"x"
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.write("a/r/x", chunks())
    assert list(store.root.iterdir()) == []


def test_writes_survive_deletes_that_remove_their_empty_folders(store):
    def churn(name):
        for _ in range(150):
            store.write(f"a/r/{name}", [b"x"])
            store.copy(f"a/r/{name}", f"b/r/{name}")
            assert read_all(store, f"b/r/{name}") == b"x"
            store.delete(f"a/r/{name}")
            store.delete(f"b/r/{name}")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, "xyz"))
    assert list(store.list("")) == []


def test_a_write_makes_its_folder_again_if_a_delete_just_took_it(store, monkeypatch):
    real_open, taken = Path.open, []

    def open_after_a_delete(path, mode):
        if not taken:
            taken.append(store.delete("a/r/other"))
        return real_open(path, mode)

    monkeypatch.setattr(Path, "open", open_after_a_delete)
    assert store.write("a/r/x", iter([b"abc"])) == 3
    assert read_all(store, "a/r/x") == b"abc"


def test_a_copy_is_a_link_or_else_the_same_bytes(store, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    store.write("a/r1/x", [b"abc"])
    store.copy("a/r1/x", "a/r2/x")
    monkeypatch.setattr(Path, "hardlink_to", refuse)
    store.copy("a/r1/x", "a/r3/x")
    assert [store.local_path(f"a/{name}/x").stat().st_nlink for name in ("r2", "r3")] == [2, 1]
    assert read_all(store, "a/r3/x") == b"abc"


def test_only_a_top_folder_may_be_a_link(store, tmp_path):
    for name in ("disk", "home"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    store.root.mkdir()
    (store.root / "acme").symlink_to(tmp_path / "disk")
    (tmp_path / "disk" / "shortcut").symlink_to(tmp_path / "home")
    assert sorted(file.key for file in store.list("")) == ["acme/file", "acme/shortcut"]
    store.delete("acme/shortcut")
    assert (tmp_path / "home" / "file").exists()


def test_a_file_where_the_folder_should_be_is_an_error_not_an_absence(store):
    store.root.write_text("")
    with pytest.raises(NotADirectoryError):
        store.exists("a/x")
