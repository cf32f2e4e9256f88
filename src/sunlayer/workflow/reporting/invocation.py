"""Record the call or command that reproduces a result, and write its report."""

import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from sunlayer import __version__
from sunlayer.errors import InputError
from sunlayer.io import check_inputs_preserved, check_target, stage_file
from sunlayer.model.settings import Settings
from sunlayer.plain import to_json_compatible
from sunlayer.samples.checks import resolve_device
from sunlayer.workflow.results import BaseResult

Result = TypeVar("Result", bound=BaseResult)


@dataclass(frozen=True)
class Invocation:
    """A run as the user requested it, and the path of its report, if there is one."""

    call: str
    settings: dict[str, Any]
    report_path: Path | None
    files: tuple[Path, ...]  # the input and output paths of a command

    @classmethod
    def from_arguments(
        cls,
        verb: str,
        settings: Settings,
        options: Mapping[str, Any],
        report: str | PathLike[str] | None,
        inputs: Mapping[str, object],
        overwrite: bool | None = None,
    ) -> Self:
        """Record a run, and validate the path of its `report` before any work.

        `inputs` holds the data arguments, the positional one first. For a command, which says
        whether to `overwrite`, they are its input and output paths.
        """
        given = {name: item for name, item in inputs.items() if item is not None}
        unused = {"fit_on", "method", "effort"} if "model" in given else {"fit_on"}
        if verb == "forecast":
            unused |= {"method", "effort", "protect", "noise", "despike", "fill_missing"}
        options = to_json_compatible({**asdict(settings), **options})
        options = {k: v for k, v in options.items() if v is not None and k not in unused}
        files = {} if overwrite is None else {name: Path(str(item)) for name, item in given.items()}
        if overwrite is None:
            arguments = [f"{k}={k}" for k in given] + [f"{k}={v!r}" for k, v in options.items()]
            call = f"sunlayer.{verb}({', '.join(arguments)})"
        else:
            paths = {name: _redact_path(file) for name, file in files.items()}
            arguments = [paths.pop(first)] if (first := next(iter(inputs))) in paths else []
            for name, value in (paths | options).items():
                arguments += _format_option(name, value)
            call = shlex.join(["sunlayer", verb, *arguments])
        if (path := None if report is None else Path(report)) is not None:
            _check_report_path(path, overwrite is not False, files)
        device = str(resolve_device(settings.device))
        return cls(
            call, {"sunlayer": __version__, **options, "device": device}, path, (*files.values(),)
        )

    def publish(self, result: Result) -> Result:
        """Return `result` with this invocation in its report data, and write the report."""
        result = result.with_report_data(call=self.call, settings=self.settings)
        if self.report_path is not None:
            notes = tuple(_redact_text(note, self.files) for note in result.notes)
            page = replace(result, notes=notes).to_html()
            with stage_file(self.report_path) as temporary:
                temporary.write_text(page, "utf-8", "backslashreplace")
        return result


def _redact_path(path: Path) -> str:
    """Return the last component of an absolute `path`, and a relative `path` unchanged."""
    return (path.name or ".") if path.is_absolute() else str(path)


def _redact_text(text: str, paths: Iterable[Path]) -> str:
    """Apply `_redact_path` to each absolute form of `paths` that occurs in `text`."""
    forms = {str(form) for path in paths for form in (path.absolute(), path.resolve())}
    for form in sorted(forms, key=len, reverse=True):
        pattern = rf"(?<![\w./-]){re.escape(form)}(?![\w-])"
        text = re.sub(pattern, lambda match: _redact_path(Path(match[0])), text)
    return text


def _format_option(name: str, value: object) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        is_default = value == getattr(Settings, name)
        return [] if is_default else [f"--{flag}" if value else f"--no-{flag}"]
    return [f"--{flag}", ",".join(map(str, value)) if isinstance(value, list) else str(value)]


def _check_report_path(path: Path, overwrite: bool, files: Mapping[str, Path]) -> None:
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report must be a path that ends in .html; got {path}.")
    if any(path.resolve() == file.resolve() for file in files.values()):
        raise InputError(f"{path} cannot be both the report and another file. Rename one.")
    inputs = [file for name, file in files.items() if name != "output" and "save_" not in name]
    check_inputs_preserved([path], inputs)
    check_target(path, overwrite=overwrite)
