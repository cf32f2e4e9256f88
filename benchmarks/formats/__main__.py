"""Time each reader and writer against its format's reference library, and write the page."""

import argparse
import shutil
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import cases as datasets
from benchmarks import process
from benchmarks.formats.cases import CASES, Case
from benchmarks.instruments.large import FULL_SAMPLE_COUNT, write_stack
from benchmarks.markdown import format_table
from benchmarks.ours import describe_machine
from benchmarks.store import run_jobs
from sunlayer import io
from sunlayer.io.atomic.staging import flush_to_disk

REPEAT_COUNT, MAX_TIME_RATIO = 5, 1.5
OPTIONS = "--method rescale --noise white --sigma 10 --effort quick --overwrite"


def time_interleaved(calls, output: Path) -> list[float]:
    """Return the minimum time of each call. They alternate, and `output` is removed before each."""
    seconds = []
    for call in calls * REPEAT_COUNT:
        shutil.rmtree(output) if output.is_dir() else output.unlink(missing_ok=True)
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return np.reshape(seconds, (REPEAT_COUNT, -1)).min(axis=0).tolist()


def measure_case(case: Case, factor: int) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, case.name)
        output = Path(directory, "out-" + case.name + (case.output_suffix or ""))
        if case.shape is None:
            shutil.copy(datasets.get_data_path(f"formats_vendor/{case.name}"), path)
        else:
            shape = (factor * case.shape[0], *case.shape[1:])
            values = 100 + 10 * np.random.default_rng(0).standard_normal(shape)
            case.write(path, values.astype(case.dtype))
        files = [file for file in (path, *path.rglob("*")) if file.is_file()]
        metrics = {"megabytes": sum(file.stat().st_size for file in files) / 1e6}
        readers = [
            lambda: np.asarray(io.open_input(path).data).max(),
            lambda: case.read(path).max(),
        ]
        metrics["read"] = time_interleaved(readers, output)
        if case.output_suffix is None:
            source = io.read(path)
            result = np.array(source.data, np.result_type(source.data, np.float32))
            layout = io.resolve_layout(result.shape, labels=source.axes)

            def write_with_library():
                is_integer = case.dtype[0] == "u"
                case.write(output, np.rint(result).astype(case.dtype) if is_integer else result)
                for file in (output, *output.rglob("*")):
                    flush_to_disk(file)

            writers = [partial(io.write, output, result, source, layout), write_with_library]
            metrics["write"] = time_interleaved(writers, output)
        line = f"denoise {path.name} -o {output.name} {OPTIONS}"
        metrics["command"] = process.time_command(line, Path(directory))["seconds"]
    return metrics


def measure_large_file(suffix: str) -> dict:
    with tempfile.TemporaryDirectory() as directory:
        write_stack(Path(directory, f"in{suffix}"), FULL_SAMPLE_COUNT)
        line = f"denoise in{suffix} -o out{suffix} {OPTIONS.replace('10', '1')}"
        return process.time_command(line, Path(directory))


def format_pair(seconds: list[float] | None) -> str:
    if seconds is None:
        return ""
    ratio = seconds[0] / seconds[1]
    return f"{1e3 * seconds[0]:,.1f} ms, " + (
        f"**{ratio:.1f}**" if ratio > MAX_TIME_RATIO else f"{ratio:.1f}"
    )


def render_page(metrics: dict) -> str:
    rows = [("format", "library", "MB", "read", "write", "command")]
    for case in CASES:
        for factor in (1, 10) if case.shape else (1,):
            entry = metrics[f"{case.label} {factor}"]
            times = [format_pair(entry.get(key)) for key in ("read", "write")]
            names = (case.label, case.library) if factor == 1 else ("", "")
            rows.append((*names, f"{entry['megabytes']:.3g}", *times, f"{entry['command']:.1f} s"))
    large = [("format", "time", "peak memory")] + [
        (f"`{key[6:]}`", f"{entry['seconds']:.0f} s", f"{entry['gibibytes']:.2f} GiB")
        for key, entry in metrics.items()
        if key.startswith("4 GiB")
    ]
    return f"""# File formats

`python -m benchmarks.formats` writes this page. It ran on {describe_machine()}.

## Time

Each cell gives sunlayer's time, and its ratio to that of the format's own library on the same file.
Ratios over the goal of {MAX_TIME_RATIO} are in bold. Times are the \
least of {REPEAT_COUNT} alternating
runs in one process, with the file in the page cache. Both sides flush their output to disk.
sunlayer also validates the file, keeps its metadata and publishes the output atomically.

The command reads the file, rescales it and writes it, in a new process; loading torch is most of a
small job. Formats that are only read are written as TIFF, `.hspy` or CSV. ND2, DM4 and Velox have
one size, that of a public file; LSM, DM3 and WDF were not timed.

{format_table(rows)}

## Memory

The same command on a stack of 4 GiB. The goal is under 2 GiB.

{format_table(large)}
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.formats", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="run only jobs with this text")
    warnings.simplefilter("ignore")
    jobs = {
        f"{case.label} {factor}": partial(measure_case, case, factor)
        for case in CASES
        for factor in ((1, 10) if case.shape else (1,))
    }
    jobs |= {
        f"4 GiB {entry}": partial(measure_large_file, entry) for entry in (".npy", ".tif", ".mrcs")
    }
    if metrics := run_jobs("formats", jobs, parser.parse_args().only):
        Path("docs/results-formats.md").write_text(render_page(metrics))


if __name__ == "__main__":
    main()
