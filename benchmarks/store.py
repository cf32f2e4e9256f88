"""A result cache that makes long benchmarks resumable."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path


def run_jobs(name: str, jobs: Mapping[str, Callable[[], object]], only: str) -> dict | None:
    """Run the uncached jobs whose key contains `only`. Return the results if all exist."""
    cache_path = Path("build", f"{name}.json")
    cache_path.parent.mkdir(exist_ok=True)
    results = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    for key, job in jobs.items():
        if only in key and key not in results:
            results[key] = job()
            cache_path.write_text(json.dumps(results, indent=1))
            print(key, results[key], flush=True)
    return {key: results[key] for key in jobs} if jobs.keys() <= results.keys() else None
