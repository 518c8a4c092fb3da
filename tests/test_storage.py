import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fastfs import storage
from fastfs.errors import InputError

FIXTURE = Path(__file__).parent / "text" / "fixtures" / "saved_folder"


def save(folder, value):
    tensors = {"w": torch.full((3,), value)}
    storage.save_folder(folder, kind="toy", version=2, config={"value": value}, tensors=tensors)


def load(folder):
    config, tensors = storage.load_folder(folder, kind="toy", version=2)
    assert tensors["w"].tolist() == [config["value"]] * 3
    return config["value"]


def test_round_trip_of_shared_strided_and_empty_tensors(tmp_path):
    w = torch.randn(3, 4, requires_grad=True)
    tensors = {"w": w, "tied": w, "t": w.T, "none": torch.empty(0), "n": torch.tensor(7)}
    folder = tmp_path / "a" / "b"
    storage.save_folder(folder, kind="toy", version=1, config={"é": [1]}, tensors=tensors)
    config, loaded = storage.load_folder(folder, kind="toy", version=1)
    assert config == {"é": [1]}
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)
    assert storage.saved_kind(folder) == "toy"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
TENSORS = st.builds(
    lambda shape, dtype: (torch.arange(torch.Size(shape).numel()) / 3).reshape(shape).to(dtype),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.bool]),
)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(JSON, st.dictionaries(st.text("ab./é", min_size=1), TENSORS, max_size=3))
def test_any_folder_is_read_as_it_was_written(value, tensors):
    with tempfile.TemporaryDirectory() as folder:
        storage.save_folder(folder, kind="toy", version=1, config={"v": value}, tensors=tensors)
        config, loaded = storage.load_folder(folder, kind="toy", version=1)
    assert config == {"v": value}
    torch.testing.assert_close(loaded, tensors, rtol=0, atol=0)


def test_another_kind_of_model_is_not_replaced(tmp_path):
    save(tmp_path, 1.0)
    with pytest.raises(InputError, match="would replace its 'toy' model"):
        storage.save_folder(tmp_path, kind="other", version=1, config={}, tensors={})
    assert load(tmp_path) == 1.0


def test_committed_folder_still_loads():
    config, tensors = storage.load_folder(FIXTURE, kind="toy", version=1)
    assert config == {"way": 5}
    assert storage.unpack_words(tensors["words"]) == ["a", "\n", "é"]


@pytest.mark.parametrize("value", [1.0, 2.0])
def test_saving_again_replaces_the_model_and_spares_other_files(tmp_path, value):
    (tmp_path / "mine.safetensors").write_text("mine")
    save(tmp_path, 1.0)
    save(tmp_path, value)
    assert load(tmp_path) == value
    assert len(os.listdir(tmp_path)) == 3
    assert (tmp_path / "mine.safetensors").read_text() == "mine"


@pytest.mark.parametrize("step", range(4))
@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left")])
def test_failure_around_each_rename_leaves_a_whole_model(tmp_path, monkeypatch, step, failure):
    save(tmp_path, 1.0)
    steps, replace = iter(range(4)), os.replace

    def failing_replace(*paths):
        if next(steps) == step:
            raise failure
        replace(*paths)
        if next(steps) == step:
            raise failure

    monkeypatch.setattr(os, "replace", failing_replace)
    with pytest.raises((KeyboardInterrupt, InputError)):
        save(tmp_path, 2.0)
    assert load(tmp_path) == (2.0 if step == 3 else 1.0)
    assert len(os.listdir(tmp_path)) == 2


def test_what_a_killed_save_left_goes_with_the_next(tmp_path, monkeypatch):
    folder, killed, replace = tmp_path / "model", tmp_path / "killed", os.replace
    save(folder, 1.0)

    def copy_before_the_switch(draft, target):
        if target.name == "config.json":
            shutil.copytree(folder, killed)  # as a kill would leave it, with no lock on any file
        replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_before_the_switch)
        save(folder, 2.0)
    assert load(killed) == 1.0 and len(os.listdir(killed)) == 4
    mine = {".fastfs-notes.tmp", f"tensors-{'0' * 16}.safetensors"}
    for name in mine:
        (killed / name).write_text("mine")
    save(killed, 3.0)
    assert set(os.listdir(killed)) == mine | {each.name for each in storage.model_files(killed)}


def test_a_draft_that_is_being_written_is_left_alone(tmp_path):
    with storage.atomic_write(tmp_path / "slow.txt") as file, ThreadPoolExecutor() as pool:
        print("slow", file=file, flush=True)
        save(tmp_path, 1.0)
        pool.submit(save, tmp_path, 2.0).result()
    assert (tmp_path / "slow.txt").read_text() == "slow\n"


def test_overlapping_saves_and_loads_always_find_a_whole_model(tmp_path):
    save(tmp_path, 0.0)

    def save_and_load(value):
        save(tmp_path, float(value))
        return load(tmp_path)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_and_load, range(40))) <= set(range(40))
    assert len(os.listdir(tmp_path)) == 2


def test_a_linked_config_is_not_written_through(tmp_path):
    save(tmp_path / "model", 1.0)
    (tmp_path / "config.json").symlink_to(tmp_path / "model" / "config.json")
    with pytest.raises(InputError, match="is a link"):
        save(tmp_path, 2.0)
    assert load(tmp_path / "model") == 1.0


def tensor_file(folder):
    return next(folder.glob("*.safetensors"))


def edit(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (lambda f: (f / "config.json").unlink(), "no model at .*config.json"),
        (lambda f: (f / "config.json").write_text("{"), "not JSON"),
        (lambda f: (f / "config.json").write_text("[]"), "not a fastfs model"),
        (lambda f: edit(f, kind="hice"), "holds a 'hice' model"),
        (lambda f: edit(f, format_version=3), "version 3.*upgrade"),
        (lambda f: edit(f, tensor_file="../other"), "does not name a tensor file"),
        (lambda f: tensor_file(f).unlink(), "damaged"),
        (lambda f: tensor_file(f).write_bytes(tensor_file(f).read_bytes()[:-1] + b"x"), "checksum"),
    ],
)
def test_bad_folder_is_explained(tmp_path, damage, message):
    save(tmp_path / "m", 1.0)
    damage(tmp_path / "m")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "m")


def test_another_programs_config_is_not_overwritten(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match="not a fastfs model's"):
        save(tmp_path, 1.0)
    assert (tmp_path / "config.json").read_text() == '{"model_type": "bert"}'


def test_check_writable_creates_nothing_and_refuses_a_file(tmp_path):
    storage.check_writable(tmp_path / "a" / "b")
    assert not os.listdir(tmp_path)
    (tmp_path / "a").touch()
    for folder in (tmp_path / "a", tmp_path / "a" / "b"):
        with pytest.raises(InputError, match="not a folder"):
            storage.check_writable(folder)


def test_atomic_folder_fills_an_empty_folder_and_does_not_replace_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = tmp_path.stat()
    with pytest.raises(ZeroDivisionError), storage.atomic_folder(Path(".")) as draft:
        (draft / "a").write_text(str(1 / 0))
    with storage.atomic_folder(Path(".")) as draft:
        (draft / "a").write_text("new")
    assert os.listdir() == ["a"]
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (before.st_ino, before.st_mode)


def test_atomic_folder_spares_a_file_that_came_meanwhile(tmp_path):
    with pytest.raises(InputError, match="not empty"), storage.atomic_folder(tmp_path) as draft:
        (draft / "a").write_text("new")
        (tmp_path / "a").write_text("another's")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["another's"]


def test_atomic_write_keeps_the_old_file_until_the_end(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), storage.atomic_write(path) as file:
        file.write("new")
        file.write(1 / 0)
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["out.txt"]


def test_atomic_write_follows_links_and_keeps_permissions(tmp_path):
    path, link = tmp_path / "out.txt", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with storage.atomic_write(link) as file:
        file.write("new")
    assert link.is_symlink()
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.text(st.sampled_from('a \n\r\0"\\é\ud83d\ude00😀'))))
def test_any_words_survive_packing(words):
    packed = storage.pack_words(words)
    assert packed.dtype == torch.uint8
    assert storage.unpack_words(packed) == words
