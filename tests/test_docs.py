"""The examples of the manual run as printed.

A page's `python` and `sh` blocks run in order, in one empty directory. Blocks marked `py` or `bash`
need something that a test lacks, such as time or deepinv; their commands are only parsed.
"""

import re
import shlex
from pathlib import Path

import pytest
from distributed import LocalCluster
from typer.main import get_command
from typer.testing import CliRunner

from sunlayer.activations import registry
from sunlayer.cli import app
from sunlayer.denoisers.methods import METHODS
from sunlayer.experiments import EXPERIMENTS

ROOT = Path(__file__).parents[1]
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
EXAMPLES = {
    name: blocks
    for name, text in PAGES.items()
    if name.startswith(("docs/", "README"))
    and (blocks := re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
}
SCHEDULER = "tcp://127.0.0.1:8786"


@pytest.fixture
def scheduler():
    """The address of a cluster in this process, on a free port."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_REGISTRY", dict(registry._REGISTRY))
    variables = {}
    for language, code in EXAMPLES[name]:
        if SCHEDULER in code:
            code = code.replace(SCHEDULER, request.getfixturevalue("scheduler"))
        if language == "python":
            exec(compile(code, name, "exec"), variables)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "sunlayer"
            job = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert job.exit_code == 0, f"{line}\n{job.output}"


def test_every_guide_has_a_command_that_runs():
    guides = [name for name in PAGES if name.startswith("docs/guides/")]
    assert guides
    assert [name for name in guides if "sh" not in dict(EXAMPLES.get(name, []))] == []


def test_commands_that_are_not_run_are_valid():
    blocks = re.findall(r"```bash\n(.*?)```", "".join(PAGES.values()), re.DOTALL)
    lines = re.findall(r"^sunlayer (.*)", "".join(blocks), re.MULTILINE)
    assert lines
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        get_command(app).commands[name].make_context(name, arguments)


@pytest.mark.parametrize(
    ("page", "names"), [("docs/choosing.md", METHODS), ("docs/reproductions.md", EXPERIMENTS)]
)
def test_a_page_covers_its_subject(page, names):
    assert [name for name in names if f"`{name}`" not in PAGES[page]] == []


def test_links_lead_to_files():
    """MkDocs also checks anchors, but does not see the pages outside the manual."""
    broken = [
        (name, target)
        for name, text in PAGES.items()
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
        if not ((ROOT / name).parent / target).exists()
    ]
    assert broken == []
