"""Every entry point takes each option under its declared name and default."""

from dataclasses import fields
from inspect import signature

import pytest
import typer

import sunlayer as sl
from sunlayer.cli import app
from sunlayer.options import OptionKeywords, Options

DEFAULTS = {field.name: field.default for field in fields(Options)}


@pytest.mark.parametrize("name", ["denoise", "fit", "Denoiser"])
def test_signature_shows_each_option(name):
    parameters = signature(getattr(sl, name)).parameters
    assert {option: parameters[option].default for option in DEFAULTS} == DEFAULTS


@pytest.mark.parametrize("name", ["denoise", "fit"])
def test_command_has_each_option(name):
    defaults = {x.name: x.default for x in typer.main.get_command(app).commands[name].params}
    assert {option: defaults[option] for option in DEFAULTS} == DEFAULTS


def test_typed_keywords_match_the_declaration():
    types = {field.name: field.type for field in fields(Options) if field.name != "sigma"}
    assert OptionKeywords.__annotations__ == types


@pytest.mark.parametrize("keyword", ["metod", "fit_on"])
def test_unknown_keyword_is_a_type_error(keyword):
    with pytest.raises(TypeError, match=keyword):
        sl.denoise([[1.0, 2.0]], **{keyword: "clean"})
