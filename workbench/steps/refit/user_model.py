"""The record of a refit that starts from the linear formula and follows a user's model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from cv_schemes.scoring import METRIC_LABELS, Estimate
from workbench.results.base import Chart, MethodDescription
from workbench.results.score_tables import is_refit_rejected
from workbench.steps.refit import plots
from workbench.steps.refit.result import RefitResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class UserModelRefit(RefitResult):
    """The way from the linear formula in the features to one that follows the user's model.

    `scores` has the models hypothesis (the user's), linear and refit. `gap` is the lead of the
    user's model over the linear formula, and `gain` that of the refit.

    Attributes
    ----------
    share_recovered : Estimate
        The refit's held-out R² or D² over that of the user's model. NaN if that could be 0.
    """

    share_recovered: Estimate

    def _describe_changes(self) -> list[str]:
        return [self._describe_gain(), *super()._describe_changes()[1:]]

    def _describe_gain(self) -> str:
        if "refit" not in self.headline:
            return "The refit has no score, because the search failed in a fold."
        if is_refit_rejected(self.gain.estimate):
            return f"{self._describe_share()} The changes are no gain: keep the linear formula."
        closed = self.gap_closed
        gap = (
            f" The changes close {closed:.0%} of that formula's gap to your model."
            if closed
            else ""
        )
        doubt = "" if self.gain.low > 0 else " The gain over the linear formula could be chance."
        return f"{self._describe_share()}{gap}{doubt}{self._describe_main_steps()}"

    def _describe_share(self) -> str:
        metric, share = self.study.scorer.default_metric, self.share_recovered
        score = self.scores[self.scores["metric"] == metric].set_index("model")["estimate"]
        scores = (
            f"{METRIC_LABELS[metric]} {score['refit']:z.3f} {self.study.get_question()}, against "
            f"{score['hypothesis']:z.3f} for your model and {score['linear']:z.3f} for the formula "
            "that is linear in the features."
        )
        if np.isnan(share.estimate):
            return f"The refit has {scores} Your model has no clear fit to recover."
        if share.estimate <= 0:
            return f"The refit recovers none of your model's fit: it has {scores}"
        interval = "" if np.isnan(share.low) else f" ({share.low:z.0%} to {share.high:z.0%})"
        return f"The refit recovers {share.estimate:.0%}{interval} of your model's fit: {scores}"

    def _describe_no_change(self) -> list[str]:
        if not (self.model.is_searched_ and "refit" in self.headline):
            reason = super()._describe_no_change()[0]
        else:
            reason = "Nothing was added: no readable term improves the linear formula reliably."
        if self.changed_fold_count and "refit" in self.headline:
            reason = (
                f"That score is the search's, which changed the formula in "
                f"{self.changed_fold_count} of {len(self.fold_terms)} folds but not on all rows."
            )
        share = [self._describe_share()] if "refit" in self.headline else []
        return [*share, f"{reason} The refit is: {self.formula}."]

    def build_json_fields(self) -> dict[str, Any]:
        fields = super().build_json_fields()
        share = {name: getattr(self.share_recovered, name) for name in ("estimate", "low", "high")}
        fields["refit"]["share_recovered"] = share
        return fields

    def build_charts(self) -> dict[str, Chart]:
        charts, score = super().build_charts(), self.headline
        if "refit_ladder" in charts:
            roles = score | {"hypothesis": score["linear"], "benchmark": score["hypothesis"]}
            label, names = METRIC_LABELS[self.metric], ("Linear formula", "Your model")
            charts["refit_ladder"] = replace(
                charts["refit_ladder"],
                caption="From the linear formula to the refit, term by term.",
                draw=partial(plots.draw_ladder, self.ladder, roles, label, names=names),
            )
        return charts

    def _draw_shapes(self, names: list[str], figure: Any) -> None:
        models = {"Linear formula": self.study.fit("linear"), "Refit": self.model}
        plots.draw_shapes(self.explanation, names, models, figure)

    def describe_methods(self) -> list[MethodDescription]:
        [method] = super().describe_methods()
        share = MethodDescription(
            "The search began from the formula that is linear in the features. The share of fit "
            "recovered is the ratio of the held-out scores of the refit and the model, with an "
            "interval from those of the model's score and of the paired difference."
        )
        return [method, share]
