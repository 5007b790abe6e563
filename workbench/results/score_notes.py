"""What a headline adds to a score: its definition, and a unit that dominates its error."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cv_schemes.dependence.registry import list_group_columns
from cv_schemes.scoring import METRIC_LABELS, Estimate, HeldOut, Scorer
from cv_schemes.scoring.losses import OutcomeScaleLoss
from cv_schemes.typing import IndexArray
from model_zoo.linear.groups import Groups
from workbench.results.formatting import format_estimate
from workbench.study import Study


@dataclass(frozen=True, eq=False)
class DominantUnit:
    """A declared group that makes over half of a score's error.

    Attributes
    ----------
    group, unit : str
        The grouping columns, and their values in that unit.
    share : float
        The unit's fraction of the loss from which `metric` is made.
    metric : str
    score : Estimate
        The score of the same predictions on `other_rows`.
    other_rows : array of int
    decimals : int
        Of the score in a sentence.
    """

    group: str
    unit: str
    share: float
    metric: str
    score: Estimate
    other_rows: IndexArray
    decimals: int = 3

    def describe(self, owner: str = "that") -> str:
        """Name the unit and give the score without it. `owner` says whose error it is."""
        return (
            f"One unit, {self.group} {self.unit}, makes {self.share:.0%} of {owner} error; scored "
            f"without it, the {METRIC_LABELS[self.metric]} is "
            f"{format_estimate(self.score, self.decimals)}."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of an entry of `dominant_units` in results.json."""
        names = {"group": self.group, "unit": self.unit, "share": self.share, "metric": self.metric}
        return names | {key: getattr(self.score, key) for key in ("estimate", "low", "high")}


def find_dominant_unit(scorer: Scorer, held: HeldOut | None) -> DominantUnit | None:
    """Find a declared group that makes over half of the error behind the headline score.

    Parameters
    ----------
    scorer : Scorer
    held : HeldOut or None

    Returns
    -------
    DominantUnit or None
        Of several groupings, the one with the most units is preferred.
    """
    if held is None:
        return None
    metric = scorer.metrics[0]
    groupings = [Groups.from_columns(scorer.X, c) for c in list_group_columns(scorer.dependence)]
    for groups, codes in sorted(groupings, key=lambda grouping: -grouping[1].max()):
        if found := scorer.find_dominant_unit(held, metric, codes):
            code, share = found
            rows = np.flatnonzero(codes != code)
            names = "/".join(groups.columns), "/".join(labels[code] for labels in groups.labels)
            return DominantUnit(
                *names, share, metric, scorer.score(held, metric, rows), rows, scorer.decimals
            )
    return None


def describe_metric_scale(study: Study) -> str:
    """Define a headline metric that is a within score, or an error of a transformed outcome.

    Parameters
    ----------
    study : Study

    Returns
    -------
    str
        Empty for any other metric.
    """
    metric, columns = study.scorer.headline, study.formula.outcome_columns
    is_transformed = columns != [study.outcome.strip("`")] and not study.formula.has_trials
    if is_transformed and isinstance(metric, OutcomeScaleLoss):
        return f"The {metric.label} is that of {study.outcome}, not of {' or '.join(columns)}."
    if not metric.is_within:
        return ""
    factors = (term.factors[0] for term in study.formula.terms if len(term.factors) == 1)
    dummies = " and ".join(factor.text for factor in factors if factor.function == "C")
    return (
        f"The {METRIC_LABELS[study.metric]} is the share of the error left by the fixed effects of "
        f"{' and '.join(study.formula.absorbed_names)} that a model removes: 0 is no better than "
        "those effects alone, and the mean of a held-out level does not count."
    ) + f" The fit of {dummies} counts as the model's, unless written after |." * bool(dummies)
