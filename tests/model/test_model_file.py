import json
import pickle
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import sunlayer as sl
from sunlayer.denoisers.methods import METHODS
from sunlayer.model.migrations import FORMAT_VERSION, migrate_header
from sunlayer.model.settings import Settings
from sunlayer.stored import STORED
from sunlayer.training.tree import find_nodes

MODELS = Path(__file__).parents[1] / "denoisers/models"
RELEASED = sorted(MODELS.glob("*/*.safetensors"))
WITHOUT_ORACLE = ("patches", "coarse", "uneven", "prefilter", "shrinkage", "unchanged")
WITHOUT_ORACLE += ("diagonal", "photon-levels", "poisson", "low-counts", "rician")


@pytest.fixture
def saved(peaks, add_noise, tmp_path):
    path = tmp_path / "model.safetensors"
    sl.Denoiser(method="linear").fit(add_noise(peaks(50), 1)).save(path)
    return path


def rewrite_header(path, change):
    header = read_header(path)
    change(header)
    tensors = {name: tensor.copy() for name, tensor in load_file(path).items()}
    save_file(tensors, path, {"sunlayer": json.dumps(header)})


def test_saving_is_repeatable(saved, tmp_path):
    sl.load(saved).save(tmp_path / "a")
    sl.load(saved).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_newer_format_is_refused(saved):
    rewrite_header(saved, lambda header: header.update(version=99))
    with pytest.raises(sl.InputError, match=r"format 99.*Upgrade"):
        sl.load(saved)


def test_edited_header_is_refused(saved):
    rewrite_header(saved, lambda header: header["model"]["fields"].update(sigma=7))
    with pytest.raises(sl.InputError, match="damaged"):
        sl.load(saved)


def test_truncation_and_changed_bytes_are_refused(saved):
    content = saved.read_bytes()
    offsets = np.random.default_rng(0).integers(len(content), size=40)
    damaged = [content[:n] for n in (0, 7, 100, len(content) - 1)]
    damaged += [content[:i] + bytes([content[i] ^ 1]) + content[i + 1 :] for i in offsets]
    for version in damaged:
        saved.write_bytes(version)
        with pytest.raises(sl.InputError, match="damaged"):
            sl.load(saved)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.data())
def test_any_change_to_the_metadata_is_refused(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("changed") / "model"
    path.write_bytes((MODELS / "4/uneven.safetensors").read_bytes())

    def change(node):
        key = data.draw(st.sampled_from(list(node if isinstance(node, dict) else range(len(node)))))
        if isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4)):
            change(node[key])
        elif data.draw(st.booleans()):
            del node[key]
        else:
            released = range(1, FORMAT_VERSION + 1) if key == "version" else [node[key]]
            node[key] = data.draw(JSON.filter(lambda value: value not in released))

    rewrite_header(path, change)
    with pytest.raises(sl.InputError, match=r"damaged|Upgrade"):
        sl.load(path)


@pytest.mark.parametrize("length", [2**31, 2**63])
def test_a_huge_header_is_refused(length, saved):
    saved.write_bytes(length.to_bytes(8, "little") + saved.read_bytes()[8:])
    with pytest.raises(sl.InputError, match="damaged"):
        sl.load(saved)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(sl.Denoiser()))
    save_file({"weights": np.ones(3)}, tmp_path / "foreign")
    for name in ("pickled", "foreign"):
        with pytest.raises(sl.InputError, match="not a sunlayer model"):
            sl.load(tmp_path / name)
    with pytest.raises(sl.InputError, match="no model file"):
        sl.load(tmp_path / "missing")


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_released_file_reproduces_its_recorded_output(path):
    """Never write these files again. A new format adds a directory of its own, and a migration."""
    with np.load(path.with_name("expected.npz")) as expected:
        noisy, denoised = expected[f"{path.stem}/input"], expected[f"{path.stem}/output"]
    # Some hardware runs the network in bfloat16, and rounding moves the end of the GAN's search.
    # It can also change which of two equally near patches joins a group.
    tolerance = 0.02 if path.stem in ("network", "gan", "patches", "coarse") else 1e-4
    np.testing.assert_allclose(sl.load(path).transform(noisy), denoised, atol=tolerance)


def test_the_oracle_is_read_from_the_formats_that_have_it():
    for path in RELEASED:
        has_no_oracle = path.parent.name in ("1", "2") or path.stem in WITHOUT_ORACLE
        assert (sl.inspect(path).room_left is None) == has_no_oracle


def test_every_method_has_a_file_of_the_present_format():
    assert {sl.load(path).method for path in MODELS.glob(f"{FORMAT_VERSION}/*.safetensors")} >= set(
        METHODS
    )


def read_header(path):
    with safe_open(path, "np") as file:
        return json.loads(file.metadata()["sunlayer"])


def list_objects(header):
    """Return the tag and the field names of each stored object, found by JSON's own traversal."""
    objects = []

    def collect(node):
        if "part" in node:
            objects.append((node["part"], set(node["fields"])))
        return node

    json.loads(json.dumps(header), object_hook=collect)
    return objects


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_migration_gives_the_present_format_with_no_defaults(path, tmp_path):
    header = read_header(path)
    assert header["version"] == int(path.parent.name)
    migrate_header(header)
    for tag, names in list_objects(header):
        assert names == {field.name for field in fields(STORED[tag])}
    assert set(header["settings"]) == {field.name for field in fields(Settings)} - {"device"}
    sl.load(path).save(tmp_path / "model")
    saved = read_header(tmp_path / "model")
    assert saved["settings"] == header["settings"]
    assert sorted(tag for tag, _ in list_objects(saved)) == sorted(
        tag for tag, _ in list_objects(header)
    )


def test_released_files_hold_every_stored_class():
    tags = set()
    for header in map(read_header, RELEASED):
        migrate_header(header)
        tags.update(tag for tag, _ in list_objects(header))
    assert tags == set(STORED)


def test_a_renamed_class_reads_and_writes_the_same_file(saved, tmp_path, monkeypatch):
    monkeypatch.setitem(STORED, "linear", type("Renamed", (STORED["linear"],), {}))
    denoiser = sl.load(saved)
    assert find_nodes(denoiser.model_.stage, STORED["linear"])
    denoiser.save(tmp_path / "again")
    assert read_header(tmp_path / "again")["model"] == read_header(saved)["model"]
