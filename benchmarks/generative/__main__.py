"""Train the generative models, and benchmark each use against its baselines."""

import argparse
import os
import platform
import re
from pathlib import Path

import torch

from benchmarks.generative import denoising, jacobians, projection, sensing

SECTIONS = {
    "denoising": denoising,
    "projection": projection,
    "sensing": sensing,
    "jacobians": jacobians,
}
HEADER = """# Results of the generative methods

`python -m benchmarks.generative` writes this page. Each table comes from one run on {machine},
with torch {torch}. Models are fitted to clean examples at `standard` effort with seed 0, unless
stated. Every peer is tuned on samples that are neither learned from nor scored.
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generative", description=__doc__)
    parser.add_argument("--tables", type=Path, default=Path("docs/results-generative.md"))
    parser.add_argument("--only", choices=SECTIONS, help="run one table again, on the same machine")
    args = parser.parse_args()
    machine = f"{os.cpu_count()} cores ({platform.machine()})"
    if torch.cuda.is_available():
        machine += f" and one {torch.cuda.get_device_name()}"
    previous = re.split(r"(?m)^(?=## )", args.tables.read_text())[1:] if args.only else []
    sections = [HEADER.format(machine=machine, torch=torch.__version__)]
    for index, (name, module) in enumerate(SECTIONS.items()):
        is_selected = args.only in (None, name)
        sections.append("\n".join(module.generate_section()) if is_selected else previous[index])
        print(sections[-1], flush=True)
    args.tables.write_text("\n\n".join(section.strip() for section in sections) + "\n")


if __name__ == "__main__":
    main()
