import os

import pytest
from numpy.testing import assert_array_equal

from sunlayer import io
from sunlayer.errors import InputError


@pytest.fixture
def existing_path(tmp_path):
    (tmp_path / "out.bin").write_text("earlier")
    return tmp_path / "out.bin"


def test_existing_output_requires_overwrite(existing_path):
    with pytest.raises(InputError, match=r"out\.bin already exists.*--overwrite"):
        io.check_target(existing_path, overwrite=False)
    io.check_target(existing_path, overwrite=True)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_link_to_an_input_is_recognised(existing_path, tmp_path, link):
    link(existing_path, tmp_path / "alias")
    with pytest.raises(InputError, match=r"is the input .*out\.bin"):
        io.check_target(tmp_path / "alias", overwrite=False, inputs=[existing_path])


@pytest.mark.parametrize(
    ("name", "message"),
    [("no/a.npy", "does not exist"), (".", "is a directory"), ("a" * 300, "long")],
)
def test_invalid_targets_are_rejected(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        io.check_target(tmp_path / name, overwrite=True)


def test_read_only_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # permissions do not bind root
    with pytest.raises(InputError, match="read-only"):
        io.check_target(tmp_path / "a.npy", overwrite=True)


def test_memory_mapped_input_can_be_overwritten(convert, save_npy, make_values):
    path = save_npy(make_values((5, 6, 7)))
    with pytest.raises(InputError, match="is an input"):
        convert(path, path.name)
    assert_array_equal(convert(path, path.name, overwrite=True)[0].data, make_values((5, 6, 7)))


def test_stage_file_replaces_on_exit_and_preserves_mode(existing_path):
    mode = existing_path.stat().st_mode
    with io.stage_file(existing_path) as temporary:
        assert (temporary.parent, temporary.suffix) == (existing_path.parent, ".bin")
        temporary.write_text("new")
        temporary.chmod(0o600)
        assert existing_path.read_text() == "earlier"
    assert (existing_path.read_text(), existing_path.stat().st_mode) == ("new", mode)
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_interrupt_preserves_existing_output(existing_path):
    with pytest.raises(KeyboardInterrupt), io.stage_file(existing_path):
        raise KeyboardInterrupt
    assert existing_path.read_text() == "earlier"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_input_may_be_replaced_only_if_it_is_the_source(save_npy, make_values, tmp_path):
    source, layout = io.read(save_npy(make_values((5, 6)))), io.resolve_layout((5, 6))
    io.check_output(source.path, source, layout, overwrite=True, inputs=[source.path])
    examples = tmp_path / "examples.npy"
    examples.touch()
    with pytest.raises(InputError, match=r"destroy the input .*examples\.npy"):
        io.check_output(examples, source, layout, overwrite=True, inputs=[examples])
