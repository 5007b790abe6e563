"""Whole commands beside release 0.1.0, from a cold start, with no cache and on all cores."""

import compileall
import os
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.scaling import ROOT, measure_command, write_workload
from benchmarks.speed.harness import FEATURES, Comparison, simulate_workload

RELEASE = "b884133"


class Job(NamedTuple):
    """A command on a table of `write_workload`. Without a `target`, the release is not timed."""

    command: str
    rows: int
    shape: str = "standard"
    target: float = np.nan
    max_gigabytes: float = np.nan


JOBS = [
    Job("run", 50_000, target=2),
    Job("run", 5_000, "wide", 2),
    Job("run", 30_000, "levels", 2),
    Job("forest", 5_000, "wide", 3),
    Job("run", 500_000, target=2),
    Job("models", 500_000, target=2, max_gigabytes=3),
    Job("interaction", 500_000, max_gigabytes=2.5),
    Job("schemes", 10_000_000, "parquet", max_gigabytes=12),
]


def write_parquet_workload(rows: int, path: Path) -> str:
    """Write 18 features, the group and the outcome, a part at a time, and return the formula."""
    names, part_rows = FEATURES[:18], min(rows, 500_000)
    tables = (simulate_workload(part_rows, seed=seed) for seed in range(rows // part_rows))
    parts = (
        pa.Table.from_pandas(table[[*names, "y"]].assign(group=table["group"] + 2000 * number))
        for number, table in enumerate(tables)
    )
    first = next(parts)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)
    return f"y ~ {' + '.join(names)}"


def compare_with_release(name: str, arguments: list[str], job: Job, release: Path) -> Comparison:
    """Run `workbench` with `arguments` here and, if `job` has a target, in `release`."""

    def measure_checkout(checkout: Path) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as out:
            return measure_command([*arguments, "--no-cache", "--quiet", "--out", out], checkout)

    seconds, gigabytes = measure_checkout(ROOT)
    release_seconds = np.nan if np.isnan(job.target) else measure_checkout(release)[0]
    memory = {"gigabytes": gigabytes, "max_gigabytes": job.max_gigabytes}
    return Comparison(name, "release 0.1.0", job.target, seconds, release_seconds, **memory)


def run_comparisons(rows: int | None = None) -> Iterator[Comparison]:
    """Every job, or those of at most `rows` rows. All of them take over half an hour."""
    with tempfile.TemporaryDirectory() as directory:
        release = Path(directory, "release")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, release], check=True)
        subprocess.run(["git", "checkout", "--quiet", RELEASE], cwd=release, check=True)
        for checkout, package in product((ROOT, release), ("cv_schemes", "model_zoo", "workbench")):
            compileall.compile_dir(checkout / package, quiet=1)  # As an installation does.
        if data := os.environ.get("WORKBENCH_DATA"):
            psid = str(Path(data).resolve().parent / "corpus" / "psid.toml")
            name, job = "`run` with a focus, 4,165 rows (psid)", Job("run", 4165, target=2.5)
            yield compare_with_release(name, ["run", psid, "--focus", "union"], job, release)
        for job in (job for job in JOBS if not rows or job.rows <= rows):
            if job.shape == "parquet":
                formula = write_parquet_workload(job.rows, path := Path(directory, "t.parquet"))
            else:
                path = Path(directory, "t.csv")
                formula = write_workload(job.rows, "gaussian", job.shape, path)
            arguments = [job.command, str(path), "-f", formula, "--group", "group"]
            if job.command == "interaction":
                arguments += ["--treatment", "x5", "--moderator", "x6"]
            name = f"`{job.command}`, {job.rows:,} rows, {job.shape}"
            yield compare_with_release(name, arguments, job, release)
