"""Measure the time and peak memory of a job in a subprocess."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

# `getrusage` would count the parent's memory too.
_REPORT = """
import atexit, json, sys
metrics = {}

@atexit.register
def report():
    with open("/proc/self/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    print("\\n" + json.dumps(metrics | {"gibibytes": peak / 2**20}))
"""


def time_statement(
    setup: str, statement: str, directory: Path, after: str = ""
) -> dict[str, float]:
    """Time one statement. The code `after` it may add to the dictionary `metrics`."""
    timed_code = f"import time\nstart = time.perf_counter()\n{statement}\n"
    timed_code += "metrics['seconds'] = time.perf_counter() - start"
    return _run_subprocess(f"{setup}\n{timed_code}\n{after}", [], directory)


def time_command(line: str, directory: Path) -> dict[str, float]:
    """Time `sunlayer LINE`, from the start of the interpreter to its end."""
    code = "import runpy\nrunpy.run_module('sunlayer', run_name='__main__')"
    start = time.perf_counter()
    metrics = _run_subprocess(code, shlex.split(line), directory)
    return metrics | {"seconds": time.perf_counter() - start}


def _run_subprocess(code: str, arguments: list[str], directory: Path) -> dict[str, float]:
    argv = [sys.executable, "-c", _REPORT + code, *arguments]
    job = subprocess.run(argv, cwd=directory, capture_output=True, text=True, check=False)
    if job.returncode:
        raise SystemExit(f"{code} {shlex.join(arguments)} failed:\n{job.stderr}")
    return json.loads(job.stdout.splitlines()[-1])
