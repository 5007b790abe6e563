"""Covariance optimism of a study's models, and their corrected errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.dependence.covariances import as_covariance
from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from cv_schemes.optimism import (
    Covariance,
    exact_optimism,
    least_squares,
    refitting,
    simulated_optimism,
)
from model_zoo.linear.linear import Linear
from workbench.results.base import Chart, MethodDescription, Result, Table
from workbench.steps.schemes.plots import draw_corrections
from workbench.steps.schemes.residuals import Residuals
from workbench.study import Study
from workbench.study.models import Models

# The exact formula holds the design matrix in full.
MAX_EXACT_ENTRIES = 20_000_000
COLUMNS = ["scheme", "model", "method", "cv_error", "optimism", "low", "high"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CovarianceOptimism(Result):
    """Cross-validated mean squared errors, corrected for dependence between the two sides.

    Attributes
    ----------
    errors : DataFrame
        ``scheme, model, method, cv_error, optimism, low, high, corrected``. The interval shows
        the noise of simulation, not the uncertainty about the covariance.
    covariance : Covariance
        The one that was given or fitted.
    target : str
        The rows that the corrected errors are for, in words.
    """

    title = "Covariance optimism"

    errors: pd.DataFrame
    covariance: Covariance
    target: str

    def answers(self) -> list[str]:
        """State each model's corrected error under shuffled folds."""
        return [
            f"Shuffled folds give {row.model} a mean squared error of {row.cv_error:.4g}, with an "
            f"optimism of {row.optimism:z.3g}. Corrected, it is {row.corrected:.4g} {self.target}."
            for row in self.errors[self.errors["scheme"] == "random"].itertuples()
        ]

    def build_json_fields(self) -> dict[str, Any]:
        """Return the key ``covariance_optimism``."""
        return {"covariance_optimism": self.errors}

    def tables(self) -> dict[str, Table]:
        """Tabulate the errors under every scheme."""
        caption = f"Mean squared errors, and their correction {self.target}."
        frame = self.errors.rename(columns={"cv_error": "CV error"})
        return {"covariance_optimism": Table(caption, frame)}

    def build_charts(self) -> dict[str, Chart]:
        """Chart the errors before and after the correction."""
        draw, height = partial(draw_corrections, errors=self.errors), 1.6 + 0.35 * len(self.errors)
        caption = f"Errors, and their correction {self.target}."
        return {"covariance_optimism": Chart(caption, draw, (7.0, height))}

    def describe_methods(self) -> list[MethodDescription]:
        """Describe the correction and cite its source."""
        text = (
            "Cross-validated errors were corrected by twice the mean covariance between a tested "
            "outcome and its prediction (Rabinowicz and Rosset 2022)."
        )
        source = (
            "Rabinowicz, A. and Rosset, S. (2022). Cross-validation for correlated data. Journal "
            "of the American Statistical Association, 117(538), 718-731."
        )
        return [MethodDescription(text, (source,))]


def covariance_optimism(
    study: Study,
    models: Models = ("hypothesis",),
    *,
    covariance: Any = None,
    target: str | None = None,
    draws: int = 20,
) -> CovarianceOptimism:
    """Correct each scheme's mean squared error for the covariance of its two sides.

    Exact for a linear formula. Any other model is refitted twice per draw and split, on outcomes
    simulated around the hypothesis' fit.

    Parameters
    ----------
    study : Study
        With a Gaussian outcome. Absorbed factors enter as categorical terms.
    models : list of names, or dict of name to estimator
        The models whose errors are corrected.
    covariance : Covariance or matrix, optional
        Of the errors of the rows in use. By default one of the headline scheme's kind is fitted
        to the hypothesis' residuals.
    target : str, optional
        The scheme whose test rows are related to its training rows as the real targets will be.
        By default the targets are independent of all training rows.
    draws : int
        The number of simulated outcomes.

    Returns
    -------
    CovarianceOptimism
        With the DataFrame ``errors``, in squared units of the outcome.
    """
    if not get_family(study.family).is_least_squares:
        raise InputError(
            f"Covariance optimism corrects squared errors, but the outcome is {study.family}. "
            "Use compare_schemes, or family='gaussian'."
        )
    # The correction is of the total error, which includes that of the effects.
    study = study.expand_absorbed()
    require_names([] if target is None else [target], study.schemes, "scheme")
    residuals = Residuals(study)
    warnings: list[str] = []
    if covariance is None:
        covariance, warnings = _fit_residual_covariance(study, residuals)
    covariance = as_covariance(covariance, len(study.y))
    # The errors that a covariance draws from a fixed seed identify it.
    fingerprint = covariance.sample_errors(np.random.default_rng(0))
    rows = []
    for scheme in study.schemes:
        evaluations, splits = study.evaluate(models, scheme), study.get_splits(scheme)
        for name, evaluation in evaluations.items():
            if evaluation.held_out is None:
                raise InputError(f"{name} failed under {scheme} folds: {evaluation.failure}")
            has_unseen_levels = evaluation.unusual_counts.get("unseen level")
            design = None if has_unseen_levels else _get_fixed_design(study, evaluation.estimator)
            if design is None:
                key = [evaluation.estimator, splits, residuals.mean, fingerprint]
                result = simulated_optimism(
                    refitting(evaluation.estimator, study.X, study.w),
                    residuals.mean,
                    splits,
                    covariance,
                    study.w,
                    draws=draws,
                    random_state=study.seed,
                    map_draws=partial(_map_draws, study, f"Simulating {scheme} folds", key),
                )
                method, interval = "simulated", [result.estimate, result.low, result.high]
            else:
                smoother = least_squares(design.matrix(study.X), study.w)
                method = "exact"
                interval = [exact_optimism(smoother, splits, covariance, study.w)] * 3
            error = study.scorer.score(evaluation.held_out, "rmse").estimate ** 2
            rows.append((scheme, name, method, error, *interval))
    errors = pd.DataFrame(rows, columns=COLUMNS)
    target_optimism = errors[errors["scheme"] == target].set_index("model")["optimism"]
    errors["corrected"] = [
        row.cv_error + row.optimism - target_optimism.get(row.model, 0.0)
        for row in errors.itertuples()
    ]
    question = "for rows independent of those trained on"
    question = study.get_question(target) if target else question
    return CovarianceOptimism(
        study=study, errors=errors, covariance=covariance, target=question, warnings=tuple(warnings)
    )


def _map_draws(
    study: Study, label: str, key: list[Any], simulate: Callable[[int], float], draws: Sequence[int]
) -> list[float]:
    """Return `simulate` of each index in `draws`, cached under `key` and that index."""
    keys = [[key, draw] for draw in draws]
    return study.map_cached(lambda _, draw: simulate(draw), draws, label, keys)


def _fit_residual_covariance(study: Study, residuals: Residuals) -> tuple[Covariance, list[str]]:
    dependences = residuals.list_dependences([study.scheme, *study.dependence])
    if not dependences:
        raise InputError("No dependence is declared. Declare some, or pass covariance=.")
    first, *others = dependences
    warning = (
        f"The fitted covariance follows only {', '.join(first.columns)}. "
        "Pass covariance= to include the rest."
    )
    return first.fit_covariance(residuals.compute_for_dependence(first)), [warning] * bool(others)


def _get_fixed_design(study: Study, model: Any) -> Any:
    """Return the design of a linear model without knots, which is the same in every fold."""
    if type(model) is not Linear:
        return None
    fitted = study.fit(model)
    functions = {factor.function for factor in fitted.formula_.factors}
    is_small = len(fitted.design_.names) * len(study.y) <= MAX_EXACT_ENTRIES
    return fitted.design_ if is_small and functions <= {None, "C", "poly", "cycle"} else None
