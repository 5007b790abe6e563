"""The step that estimates how an effect changes with a moderator."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched, chain
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray
from model_zoo.classes import refuse_multiclass
from workbench.inference.declared import describe_covariance, describe_covariance_method
from workbench.results.formatting import format_number
from workbench.steps.interaction import estimators
from workbench.steps.interaction.adjusted import (
    MAX_CANDIDATE_COUNT,
    FlexibleControls,
    estimate_lasso_effects,
    fit_adjustment,
)
from workbench.steps.interaction.bins import (
    Bins,
    build_bins,
    build_grid,
    flag_supported,
    tabulate_bins,
)
from workbench.steps.interaction.cross_checks import (
    estimate_bart_effects,
    estimate_kernel_ridge_effects,
    estimate_tree_effects,
)
from workbench.steps.interaction.moderation import Moderation, read_moderation
from workbench.steps.interaction.result import Interaction
from workbench.study import Study

MIN_BIN_CLUSTERS = 10
KERNEL_TASK_COUNT = 8
# The cells in the model matrices of all running tasks. A task holds about three copies of its own.
MAX_PARALLEL_CELLS = 60_000_000

type Task = Callable[[], Any]


def interaction(
    study: Study,
    *,
    treatment: str,
    moderator: str,
    bins: int = 3,
    cutoffs: Sequence[float] | None = None,
    fully_moderated: bool = False,
    absorb: str | Sequence[str] = (),
    bandwidth: float | None = None,
    cross_checks: bool = True,
) -> Interaction:
    """Estimate the effect of `treatment` along `moderator`, and test whether it is linear.

    The formula's other terms are the controls. Intervals and tests follow the declared dependence,
    and the bandwidth and penalties are tuned in the study's scheme.

    Parameters
    ----------
    study : Study
        Its formula must hold `treatment` and `moderator`. Only its complete rows are used.
    treatment : str
        A number, or a column with two levels.
    moderator : str
        A number.
    bins, cutoffs : optional
        The number of equally filled bins, or the values between bins.
    fully_moderated : bool
        Let the controls' effects change with the moderator too.
    absorb : str or list of str
        Columns whose fixed effects are absorbed.
    bandwidth : float, optional
        For the kernel estimator, in the moderator's units.
    cross_checks : bool
        Whether to add kernel ridge, boosted trees and BART.

    Returns
    -------
    Interaction

    Examples
    --------
    >>> from workbench import Study
    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["d", "x", "y"])
    >>> rows["y"] += rows["d"] * rows["x"] ** 2
    >>> study = Study(rows, "y ~ d * x")
    >>> interaction(study, treatment="d", moderator="x", cross_checks=False).nonlinear
    True
    """
    remedy = 'Use `effects --by`, or model one class with an outcome such as I(y == "a").'
    refuse_multiclass(get_family(study.family), "The interaction step", remedy)
    if bandwidth is not None and not 0 < bandwidth < np.inf:
        raise InputError(f"The bandwidth is {bandwidth!r}. Give a number above 0, or leave it out.")
    absorb = [absorb] if isinstance(absorb, str) else absorb
    study = study.complete_cases
    data, notes = read_moderation(study, treatment, moderator, absorb, fully_moderated)
    binning, grid = build_bins(data.x, bins, cutoffs), build_grid(data.x)
    splits, is_supported = study.get_splits(), flag_supported(data, grid)
    linear = estimators.estimate_linear_effects(data, grid)
    if linear["effect"].isna().all() or not is_supported.any():
        raise InputError(
            f"The effect of {treatment!r} cannot be estimated along {moderator!r}: at no value of "
            "the moderator does it vary apart from the controls and fixed effects. Drop the term "
            "that fixes it, or choose another moderator."
        )
    at = grid[is_supported]
    covariance = describe_covariance(data.kernels, classic=True)
    options = {
        "treatment": treatment,
        "moderator": moderator,
        "bins": int(bins),
        "cutoffs": None if cutoffs is None else list(map(float, cutoffs)),
        "fully_moderated": bool(fully_moderated),
        "absorb": list(absorb) or None,
        "bandwidth": bandwidth and float(bandwidth),
    }
    run_tasks = partial(_run_tasks, study, [options, data.absorbed, covariance, study.scheme])
    tasks: dict[str, Task] = {
        "adjustment": partial(fit_adjustment, data, binning, splits),
        "lasso": partial(estimate_lasso_effects, data, splits, at),
        "bins": partial(_tabulate_bin_effects, data, binning),
        "wald": partial(estimators.compute_wald_test, data, binning),
    }
    width = data.controls.shape[1]
    results = run_tasks(tasks, "Tests of linearity", width + MAX_CANDIDATE_COUNT)
    adjustment, bin_table = results["adjustment"], results["bins"]
    tasks = {"adjusted_bins": partial(_tabulate_bin_effects, data, binning, adjustment.controls)}
    if data.absorbed:
        tasks["outcome"] = partial(_remove_fixed_effects, data, binning, adjustment.controls)
    results |= run_tasks(tasks, "Adjusted effects", width + MAX_CANDIDATE_COUNT)
    y, tasks = results.get("outcome", data.y), {}
    kernel_bandwidth = bandwidth or estimators.tune_bandwidth(data, y, splits)
    if cross_checks:
        tasks["bart"] = partial(estimate_bart_effects, data, y, at, study.seed)
        tasks["trees"] = partial(
            estimate_tree_effects, data, y, study.scheme, study.X, at, study.seed
        )
        tasks["kernel_ridge"] = partial(estimate_kernel_ridge_effects, data, y, splits, at)
    batches = {
        f"kernel {index}": partial(estimators.fit_local_regressions, data, kernel_bandwidth, points)
        for index, points in enumerate(np.array_split(at, KERNEL_TASK_COUNT))
    }
    results |= run_tasks(tasks | batches, "Flexible estimators", width)
    local_fits = list(chain.from_iterable(results[name] for name in batches))
    curves = {
        "linear": linear[is_supported],
        "kernel": estimators.tabulate_kernel_effects(local_fits, at),
    }
    for name in filter(results.__contains__, ["lasso", "kernel_ridge", "trees"]):
        curves[name] = pd.DataFrame({"at": at, "effect": results[name]})
    if cross_checks:
        curves["bart"] = results["bart"]
    # Points without support get a row with no effect.
    points = pd.DataFrame({"at": grid})
    for name, curve in curves.items():
        curves[name] = points.merge(curve, how="left", on="at").assign(supported=is_supported)
    if cutoffs is None and len(bin_table) < bins:
        notes.append(f"Ties in {moderator} leave {len(bin_table)} bins, not {bins}.")
    return Interaction(
        study=study,
        options=options,
        data=data,
        bins=bin_table,
        adjusted_bins=results["adjusted_bins"],
        curves=pd.concat(curves, names=["estimator"]).reset_index(0).reset_index(drop=True),
        wald=results["wald"],
        adjusted=adjustment.test,
        selected=adjustment.selected,
        bandwidth=kernel_bandwidth,
        covariance=covariance,
        method=describe_covariance_method(data.kernels),
        warnings=(*notes, *_collect_warnings(bin_table, data)),
    )


def _run_tasks(
    study: Study, settings: list[Any], tasks: dict[str, Task], label: str, column_count: int
) -> dict[str, Any]:
    """Return each task's result, cached under `settings` and its name.

    Each task may build `column_count` columns, which limits how many run at once on a long table.
    """
    batch_size = max(MAX_PARALLEL_CELLS // (len(study.y) * max(column_count, 1)), 1)
    results = []
    for names in batched(tasks, batch_size, strict=False):
        keys = [[settings, name] for name in names]
        batch = [tasks[name] for name in names]
        results += study.map_cached(lambda _, task: task(), batch, label, keys)
    return dict(zip(tasks, results, strict=True))


def _remove_fixed_effects(data: Moderation, bins: Bins, controls: FlexibleControls) -> FloatArray:
    """Return the outcome less its fixed effects, for learners that cannot absorb them."""
    extra, linear = controls.build_matrix(data, bins), data.build_linear_matrix()
    blocks = [linear, data.build_covariates(), extra, data.d[:, None] * extra[:, :2]]
    fit = data.fit_regression(*blocks)
    coefs = np.split(fit.coef, np.cumsum([block.shape[1] for block in blocks[:-1]]))
    return sum(map(np.matmul, blocks, coefs, strict=True), fit.residuals / np.sqrt(data.w))


def _tabulate_bin_effects(
    data: Moderation, bins: Bins, controls: FlexibleControls | None = None
) -> pd.DataFrame:
    table = estimators.estimate_binned_effects(data, bins, controls).join(tabulate_bins(data, bins))
    return table.assign(supported=flag_supported(data, bins.at))


def _collect_warnings(bins: pd.DataFrame, data: Moderation) -> list[str]:
    warnings = []
    for row in bins.itertuples():
        prefix = f"In the bin around {data.names[1]} = {format_number(row.at, data.x.std())}"
        if np.isnan(row.effect):
            warnings.append(f"{prefix} the treatment does not vary enough to give an effect.")
        elif np.isnan(row.se):
            warnings.append(f"{prefix} too few units are left for a standard error.")
        elif not row.supported:
            warnings.append(
                f"{prefix} the effect is extrapolated: it has no support at that value."
            )
    if "clusters" in bins and (cluster_count := bins["clusters"].min()) < MIN_BIN_CLUSTERS:
        warnings.append(
            f"A bin has only {cluster_count} cluster{'s' * int(cluster_count > 1)}. Intervals and "
            "tests allow for that, so they can detect little."
        )
    return warnings
