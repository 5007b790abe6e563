"""Time and peak memory of each command, from a cold start, as the table grows.

python -m benchmarks.scaling --rows 1000 50000 500000 --families gaussian --commands run
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.speed.harness import FEATURES, simulate_workload
from workbench.report.tables import write_csv

ROOT = Path(__file__).parents[1]
COMMANDS = ["folds", "schemes", "models", "refit", "run", "predict", "forest", "interaction"]
SHAPES = ["standard", "wide", "levels"]


def write_workload(rows: int, family: str, shape: str, path: Path) -> str:
    """Write the table and return its formula: 20 numbers, 200, or 20 and a large factor."""
    table, names = simulate_workload(rows, family, seed=8), list(FEATURES)
    if shape == "wide":
        noise = np.random.default_rng(8).normal(size=(rows, 180))
        table = table.join(pd.DataFrame(noise).add_prefix("z"))
        names += [f"z{j}" for j in range(180)]
    if shape == "levels":
        table["code"] = np.random.default_rng(8).integers(min(3000, rows // 10), size=rows)
        names.append("C(code)")
    write_csv(table.round(5), path)
    return f"y ~ {' + '.join(names)}"


def measure_command(arguments: list[str], checkout: Path = ROOT) -> tuple[float, float]:
    """Seconds of the command in `checkout`, and the peak gigabytes of all its processes."""
    start, peak = time.perf_counter(), 0
    program = [sys.executable, "-c", "from workbench.cli import main; main()"]
    process = psutil.Popen([*program, *arguments], stdout=subprocess.DEVNULL, cwd=checkout)
    while process.poll() is None:
        try:
            processes = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in processes))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"workbench {arguments[0]} failed")
    return time.perf_counter() - start, peak / 1e9


def build_table_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 50_000, 500_000])
    parser.add_argument("--families", nargs="+", default=["gaussian", "binomial", "poisson"])
    parser.add_argument("--shapes", nargs="+", default=["standard"], choices=SHAPES)
    return parser


def main() -> None:
    parser = build_table_parser(__doc__)
    parser.add_argument("--commands", nargs="+", default=COMMANDS, choices=COMMANDS)
    options = parser.parse_args()
    print("| Table | Family | Rows | Command | Seconds | Peak GB |\n|---|---|--:|---|--:|--:|")
    for shape, rows, family in product(options.shapes, options.rows, options.families):
        with tempfile.TemporaryDirectory() as directory:
            data = os.path.join(directory, "table.csv")
            formula = write_workload(rows, family, shape, Path(data))
            flags = ["-f", formula, "--group", "group", "--family", family, "--no-cache", "--quiet"]
            for command in options.commands:
                arguments = [command, data, *flags]
                if command == "predict":
                    arguments = [command, os.path.join(directory, "run"), data]
                if command == "interaction":
                    arguments += ["--treatment", "x5", "--moderator", "x6"]
                seconds, peak = measure_command(
                    [*arguments, "--out", os.path.join(directory, command)]
                )
                print(
                    f"| {shape} | {family} | {rows:,} | {command} | {seconds:.1f} | {peak:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
