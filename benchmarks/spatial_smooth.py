"""Held-out RMSE of s(lon, lat) beside mgcv's thin-plate smooth, on real tables.

Needs R with mgcv and sp, and WORKBENCH_DATA. `--save` renews the reference values of the tests.
"""

import argparse
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.speed.harness import run_r
from cv_schemes import RandomFolds, SpatialFolds
from model_zoo import GAM

REFERENCE_PATH = Path(__file__).parents[1] / "tests/model_zoo/gam/spatial_reference.json"
# Each table's file below WORKBENCH_DATA or its R package, and the expressions of `COLUMNS`.
COLUMNS = ["y", "lon", "lat", "x1", "x2"]
TABLES = {
    "meuse": ("sp", "log(zinc), x, y, sqrt(dist), elev"),
    "quakes": ("datasets", "depth, long, lat, mag, stations"),
    "dengue": ("../corpus/dengue.csv", "NoYes, Xmin, Ymin, humid, temp"),
    "ames": (
        "modeldata_ames.csv",
        "log(Sale_Price), Longitude, Latitude, log(Gr_Liv_Area), Year_Built",
    ),
    "california": (
        "california_housing.csv",
        "log(median_house_value), longitude, latitude, median_income, housing_median_age",
    ),
}
PROJECTED, BINARY = {"meuse"}, {"dengue"}
# The seed 0 was used to choose the constants of the basis.
SEEDS = {"shuffled": [1], "spatial": [1, 2, 3]}
PEER_SIZES = (30, 100)
PEER_SCRIPT = """
suppressMessages(library(mgcv))
predicted <- numeric(nrow(d))
for (fold in unique(d$fold)) {{
  fit <- bam(y ~ x1 + x2 + s(lon, lat, k = {size}), family = {family},
             data = d[d$fold != fold, ], discrete = nrow(d) > 10000)
  predicted[d$fold == fold] <- predict(fit, d[d$fold == fold, ], type = "response")
}}
result <- list(error = mean((d$y - predicted)^2))
"""


def load_table(name: str, data_directory: Path) -> pd.DataFrame:
    """Return the complete rows of the table `name`, with the `COLUMNS`."""
    source, expressions = TABLES[name]
    if source.endswith(".csv"):
        table = pd.read_csv(data_directory / source)
    else:
        script = f'data({name}, package = "{source}"); result <- {name}'
        table = pd.DataFrame(run_r(script, pd.DataFrame({"unused": [0]})))
    columns = zip(COLUMNS, map(table.eval, expressions.split(", "), strict=True), strict=True)
    return pd.DataFrame(dict(columns)).dropna(ignore_index=True)


def build_model(name: str, scheme: str, seed: int) -> GAM:
    """Return our model, whose `cv` also gives the outer folds."""
    geographic = name not in PROJECTED
    cv = SpatialFolds(("lon", "lat"), geographic, random_state=seed)
    return GAM(
        f"y ~ x1 + x2 + s(lon, lat, geographic={geographic})",
        family="binomial" if name in BINARY else "gaussian",
        cv=cv if scheme == "spatial" else RandomFolds(random_state=seed),
    )


def measure_error(model: GAM, table: pd.DataFrame) -> float:
    """Return the held-out mean squared error of `model`."""
    predicted = np.zeros(len(table))
    for train, test in model.cv.split(table):
        predicted[test] = model.fit(table.iloc[train]).predict(table.iloc[test])
    return float(np.mean((table["y"] - predicted) ** 2))


def measure_peer_error(model: GAM, table: pd.DataFrame, size: int) -> float:
    """Return that of mgcv with `size` basis functions, in the folds of `model`."""
    fold = np.zeros(len(table), dtype=int)
    for number, (_, test) in enumerate(model.cv.split(table)):
        fold[test] = number
    script = PEER_SCRIPT.format(size=size, family=model.family)
    return run_r(script, table.assign(fold=fold))["error"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--save", action="store_true")
    options, reference = parser.parse_args(), {}
    print("| Table | Folds | Our RMSE | Over mgcv's, k = 30 | k = 100 |\n|---|---|--:|--:|--:|")
    for name in TABLES:
        table = load_table(name, Path(os.environ["WORKBENCH_DATA"]))
        for scheme, seeds in SEEDS.items():
            models = [build_model(name, scheme, seed) for seed in seeds]
            error = np.mean([measure_error(model, table) for model in models]) ** 0.5
            peers = {k: [measure_peer_error(m, table, k) for m in models] for k in PEER_SIZES}
            reference[f"{name}, {scheme}"] = peers
            ratios = " | ".join(f"{error / np.mean(peer) ** 0.5:.3f}" for peer in peers.values())
            print(f"| {name} | {scheme} | {error:.4g} | {ratios} |", flush=True)
    if options.save:
        REFERENCE_PATH.write_text(json.dumps(reference, indent=1) + "\n")


if __name__ == "__main__":
    main()
