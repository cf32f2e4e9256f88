"""What is declared and shipped agrees with what the source needs."""

import ast
import re
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import sunlayer
from sunlayer.extras import EXTRAS

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
OPTIONAL = PROJECT["optional-dependencies"]
# scikit-image's wavelet denoiser loads this for us.
INDIRECT = {"pywavelets"}


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


@pytest.fixture(scope="module")
def imported():
    """The distributions that the source imports."""
    modules = set()
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    packages = {name.partition(".")[0] for name in modules} - {*sys.stdlib_module_names, "sunlayer"}
    providers = packages_distributions()
    return {canonicalize_name(providers.get(name, [name])[0]) for name in packages}


def test_the_dependencies_are_the_imports(imported):
    extras = [each for extra in (*EXTRAS, "deepinv") for each in OPTIONAL[extra]]
    assert names([*PROJECT["dependencies"], *extras]) == imported | INDIRECT


def test_each_extra_installs_the_package_that_its_message_names():
    assert {extra: names(OPTIONAL[extra]) for extra in EXTRAS} == {
        extra: {canonicalize_name(package)} for extra, package in EXTRAS.items()
    }
    assert {extra for each in OPTIONAL["all"] for extra in Requirement(each).extras} == set(EXTRAS)


def test_the_tested_versions_are_within_the_declared_ranges():
    pins = re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    tested = {canonicalize_name(name): version for name, version in pins}
    extras = [each for extra in OPTIONAL.keys() - {"all", "deepinv"} for each in OPTIONAL[extra]]
    for requirement in map(Requirement, [*PROJECT["dependencies"], *extras]):
        assert tested[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    files = [f for f in SOURCE.rglob("*") if f.is_file() and "__pycache__" not in f.parts]
    assert shipped == {file.relative_to(SOURCE).as_posix() for file in files}
    assert {"sunlayer/py.typed", "sunlayer/report/page.html"} <= shipped


def test_there_is_one_version():
    assert PROJECT["version"] == sunlayer.__version__
    assert f"\nversion: {sunlayer.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
