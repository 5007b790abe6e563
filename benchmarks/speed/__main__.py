"""Every speed job beside its peer: python -m benchmarks.speed [--rows N] [JOB ...]"""

import argparse
import importlib
import shutil

JOBS = [
    "gam",
    "gam_families",
    "spatial_smooth",
    "mars",
    "classes",
    "elastic_net",
    "mixed",
    "fastest_peers",
    "fixed_effects",
    "forest_intervals",
    "folds",
    "studies",
    "user_model",
    "commands",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("jobs", nargs="*", default=JOBS, help=", ".join(JOBS))
parser.add_argument("--rows", type=int, help="in place of each job's standard size")
options = parser.parse_args()

if not shutil.which("Rscript"):
    print("R is not installed, so mgcv, earth, glmnet, lme4, fixest and ranger are skipped.\n")
print("| Job | Peer | Ours, s | Peer, s | Ratio | Target | Our error / peer's | Peak GB |")
print("|---|---|--:|--:|--:|--:|--:|--:|")
for name in options.jobs:
    run_comparisons = importlib.import_module(f"benchmarks.speed.{name}").run_comparisons
    for row in run_comparisons(options.rows) if options.rows else run_comparisons():
        ratio = row.peer_seconds / row.seconds
        memory = f"{row.gigabytes:.2f}"
        if row.max_gigabytes > 0:
            is_missed = row.gigabytes > row.max_gigabytes
            memory += f" (limit {row.max_gigabytes:g}{', missed' * is_missed})"
        cells = [row.job, row.peer, f"{row.seconds:.3g}", f"{row.peer_seconds:.3g}", f"{ratio:.1f}"]
        cells += [f"{row.target:g}{' missed' * (ratio < row.target)}"]
        cells += [f"{row.error / row.peer_error:.4f}", memory]
        print("|", " | ".join("-" if cell == "nan" else cell for cell in cells), "|", flush=True)
