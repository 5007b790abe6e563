"""The gap between formula and benchmark as variables are added (Verhagen's Figures 8 and 10)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from model_zoo.formula import Formula, Term
from model_zoo.registry import model_for
from workbench.study import Study

MAX_STAGE_COUNT = 6
Subsets = bool | str | Sequence[str | Sequence[str]]


def parse_stages(subsets: Subsets, variables: list[str]) -> list[list[str]]:
    """Return the `variables` that each stage of `subsets` adds. The others join in a last stage.

    Examples
    --------
    >>> parse_stages("b; a, c", ["a", "b", "c", "d"])
    [['b'], ['a', 'c'], ['d']]
    """
    if isinstance(subsets, bool) or subsets == "all":
        return [
            part.tolist()
            for part in np.array_split(variables, min(MAX_STAGE_COUNT, len(variables)))
        ]
    if isinstance(subsets, str):
        subsets = [[name.strip() for name in part.split(",")] for part in subsets.split(";")]
    stages = [[stage] if isinstance(stage, str) else list(stage) for stage in subsets]
    named = [name for stage in stages for name in stage]
    require_names(named, variables, "variable of the formula named")
    if repeated := [name for name in named if named.count(name) > 1]:
        raise InputError(
            f"The subsets name {repeated[0]!r} repeated. Give only what each stage adds."
        )
    return list(filter(None, [*stages, [name for name in variables if name not in named]]))


def compute_subset_gaps(study: Study, stages: list[list[str]]) -> pd.DataFrame:
    """Return, for each of `stages`, the scores of the user's terms so far and their benchmark."""
    metric, known, rows = study.metric, set(), []
    for stage in stages:
        known.update(stage)
        rhs = _restrict_formula(study.formula, known).rhs
        models = {
            f"hypothesis to {stage[-1]}": model_for(
                rhs, family=study.model_family, cv=study.scheme, classes=study.dataset.class_codes
            ),
            f"benchmark to {stage[-1]}": study.build_model("benchmark").set_params(formula=rhs),
        }
        plain, flexible = (
            evaluation.held_out
            for evaluation in study.evaluate(models, splits=study.get_splits()).values()
        )
        row = [np.nan] * 5
        if plain is not None and flexible is not None:
            gap = study.scorer.gain(flexible, plain, metric)
            scores = [study.scorer.score(held, metric).estimate for held in (plain, flexible)]
            row = [*scores, gap.estimate, gap.low, gap.high]
        rows.append([", ".join(stage), *row])
    return pd.DataFrame(rows, columns=["added", "hypothesis", "benchmark", "gap", "low", "high"])


def _restrict_formula(formula: Formula, names: set[str]) -> Formula:
    def is_known(term: Term) -> bool:
        return names.issuperset(term.columns)

    random = (effect for effect in formula.random if all(map(is_known, effect.slope_terms)))
    return formula.select_terms(is_known).remove_random_effects().add_terms(*random)
