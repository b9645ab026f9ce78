"""Checkpoints whose arrays go straight to the mirror."""

import shutil

import fsspec
import jax
import jax.numpy as jnp
import pytest

import elmjax
from elmjax.store import disk
from elmjax.store.checkpoints import Checkpoints
from elmjax.store.mirror import INDEX, Mirror


def state(step):
    return {"weights": {"w": jnp.full((50, 40), step / 3)}, "optimizer": [jnp.int32(step)]}


def holds(checkpoints, step):
    same = jax.tree.map(jnp.array_equal, checkpoints.load(state(0)), state(step))
    return checkpoints.latest == step and jax.tree.all(same)


def machine(folder, address, direct=True):
    """The folder's checkpoints, after it has been restored if need be."""
    (mirror := Mirror(address, folder)).attach(restore=True)
    mirror.takes_checkpoints = direct
    folder.mkdir(exist_ok=True)
    (folder / "settings.yaml").touch()
    return Checkpoints(folder / "checkpoints", mirror)


def steps_in(address):
    """The step of each array in the store."""
    fs, root = fsspec.url_to_fs(address)
    return sorted(int(name.split("/")[-2]) for name in fs.find(root) if name.endswith(".npy"))


@pytest.fixture(params=["memory://{}", "{}/bucket"])
def address(request, tmp_path):
    return request.param.format(tmp_path)


def test_only_the_record_is_local_and_only_the_latest_is_kept(tmp_path, address):
    first = machine(tmp_path / "a", address)
    for step in (1, 2):
        first.save(step, state(step))
    assert steps_in(address) == [2, 2]
    assert holds(machine(tmp_path / "b", address), 2)
    for name in "ab":
        assert [p.name for p in (tmp_path / name).glob("checkpoints/*/*")] == ["arrays.json"]


@pytest.mark.parametrize("cut", ["an array", "the index"])
def test_a_save_that_is_cut_short_loses_nothing_and_is_cleared_away(
    tmp_path, address, monkeypatch, cut
):
    (first := machine(tmp_path / "a", address)).save(1, state(1))
    write, put = Mirror.write, Mirror._put

    def writing(self, path, content):
        if cut == "an array" and len(content) > 1000:
            write(self, path, content[:100])
            raise KeyboardInterrupt
        write(self, path, content)

    def putting(self, path, name):
        if name == INDEX:
            raise KeyboardInterrupt
        put(self, path, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Mirror, "write", writing)
        patch.setattr(Mirror, "_put", putting)
        first.save(2, state(2))
    assert steps_in(address) == [1, 1, 2, 2]
    assert holds(first, 1 if cut == "an array" else 2)
    second = machine(tmp_path / "b", address)
    assert holds(second, 1)

    seen = []
    monkeypatch.setattr(Mirror, "write", lambda *a: (seen.extend(steps_in(address)), write(*a)))
    second.save(3, state(3))
    assert 1 in seen and 2 not in seen and steps_in(address) == [3, 3]
    with pytest.raises(elmjax.UsageError, match="another folder"):
        first.save(4, state(4))
    assert holds(machine(tmp_path / "c", address), 3)


def test_arrays_that_vanish_during_a_save_never_replace_the_last_checkpoint(
    tmp_path, address, monkeypatch, caplog
):
    (first := machine(tmp_path / "a", address)).save(1, state(1))
    monkeypatch.setattr(Mirror, "write", lambda *_: None)
    first.save(2, state(2))
    assert "lacks its arrays" in caplog.text and holds(machine(tmp_path / "b", address), 1)


def test_a_job_moves_between_both_kinds_of_checkpoint(tmp_path):
    address, folder = str(tmp_path / "bucket"), tmp_path / "a"
    machine(folder, address).save(1, state(1))
    (local := machine(folder, address, direct=False)).save(2, state(2))
    assert holds(machine(tmp_path / "b", address), 1)  # The mirror has not yet been updated.
    Mirror(address, folder).update()
    assert not steps_in(address) and holds(local, 2)
    machine(folder, address).save(3, state(3))
    for place in (folder, tmp_path / "bucket"):
        assert [path.name for path in (place / "checkpoints").iterdir()] == ["3"]


def test_a_folder_without_its_mirror_says_so_and_a_copy_of_the_mirror_is_whole(tmp_path):
    (first := machine(tmp_path / "a", str(bucket := tmp_path / "bucket"))).save(1, state(1))
    with pytest.raises(elmjax.UsageError, match="give that --mirror again"):
        Checkpoints(tmp_path / "a" / "checkpoints").load(state(0))
    with pytest.raises(elmjax.UsageError, match="other lacks its arrays"):
        machine(tmp_path / "a", str(tmp_path / "other"))
    assert holds(Checkpoints(shutil.copytree(bucket, tmp_path / "copy") / "checkpoints"), 1)

    with pytest.raises(elmjax.UsageError, match="another shape"):
        first.load(state(0) | {"weights": {"w": jnp.zeros(3)}})
    (largest,) = bucket.glob("checkpoints/1/*-1.npy")
    largest.write_bytes(largest.read_bytes()[:-1] + b"!")
    with pytest.raises(elmjax.UsageError, match=r"cannot read the checkpoint.*is damaged"):
        first.load(state(0))
    largest.unlink()
    with pytest.raises(elmjax.UsageError, match=f"lacks checkpoints/1/{largest.name}"):
        first.load(state(0))


def test_a_restore_that_cannot_fit_is_refused(tmp_path, address, monkeypatch):
    machine(tmp_path / "a", address).save(1, state(1))
    size = (tmp_path / "a" / "checkpoints" / "1" / "arrays.json").stat().st_size
    monkeypatch.setattr(disk, "free_bytes", lambda path: size - 1)
    with pytest.raises(elmjax.UsageError, match=f"cannot restore.*{size} bytes are needed"):
        machine(tmp_path / "b", address)
    monkeypatch.setattr(disk, "free_bytes", lambda path: size)
    assert holds(machine(tmp_path / "b", address), 1)
