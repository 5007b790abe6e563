"""Multivariate adaptive regression splines."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import require_names
from model_zoo.base import Model, TrainingData
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.linalg.irls import fit_irls
from model_zoo.linear.backfitting import backfit_effects
from model_zoo.linear.inputs import Inputs, require_number
from model_zoo.mars.basis import HingePredictor, Term, compute_term_limits
from model_zoo.mars.forward_pass import ForwardPassSettings
from model_zoo.mars.pruning import compute_held_out_losses, fit_pruning_path

MAX_TERMS = 500


@dataclass(eq=False, repr=False, kw_only=True)
class MARS(Model):
    """Sums of hinges and their products, with knots found in the data (Friedman 1991).

    A forward pass adds the pair of hinges that helps most, and a backward pass prunes. Outside the
    Gaussian family both work on a step of IRLS, and the terms kept are then fitted by
    maximum likelihood. Hinges continue in a straight line past the training range, while a product
    is held within its values in training. An unseen level gets the average of the known ones.

    Parameters
    ----------
    formula : str, optional
        The inputs. Each may be a column or an expression such as `log(x)`.
    degree : int
        The maximum inputs per term: 1 for an additive model, 2 for pairwise interactions.
    family : str
    cv : splitter, optional
    prune : {"auto", "gcv", "cv"}
        How the number of terms is chosen: by generalised cross-validation, which assumes
        independent rows, or by repeating both passes in each fold of `cv`. "auto" takes `cv` if
        there is one.
    max_terms : int, optional
        The forward pass's limit, with the intercept. By default two per input or level, from
        21 to 201.
    threshold : float
        The forward pass stops when a step adds less than this to R^2.
    penalty : float, optional
        The cost of a knot in degrees of freedom: by default 2 in an additive model, otherwise 3.
    max_forward_rows : int, optional
        On a longer table the forward pass reads a random sample of this effective size. Pruning
        and the coefficients use all rows. By default there is no limit.

    Examples
    --------
    >>> x = np.arange(100)
    >>> model = MARS("x").fit(pd.DataFrame({"x": x}), 1 + 2 * np.maximum(0, x - 50))
    >>> model.summary()[["term", "coefficient"]].round(6)
                 term  coefficient
    0       Intercept          1.0
    1  max(0, x - 50)          2.0
    """

    degree: int = 1
    prune: str = "auto"
    max_terms: int | None = None
    threshold: float = 0.001
    penalty: float | None = None
    max_forward_rows: int | None = None
    allows_absorbed = True

    def summary(self) -> pd.DataFrame:
        """Return each term with its coefficient on the scale of the link, inputs and knots.

        Returns
        -------
        DataFrame
        """
        check_is_fitted(self, "predictor_")
        inputs, terms = self._terms.inputs, self._terms.terms
        columns = {
            "term": [" * ".join(f.format_name(inputs) for f in t) or "Intercept" for t in terms],
            "coefficient": self._terms.coef,
            "variables": [[inputs.names[f.variable] for f in term] for term in terms],
            "knots": [[f.knot for f in term if f.is_hinge] for term in terms],
        }
        return pd.DataFrame(columns)

    def _fit(self, training: TrainingData) -> None:
        self.predictor_ = backfit_effects(training, self._fit_terms)

    def _fit_terms(self, training: TrainingData) -> HingePredictor:
        require_names([self.prune], ["auto", "gcv", "cv"], "prune setting")
        inputs, values = Inputs.from_training(training)
        settings = self._resolve_settings(values.width)
        path = fit_pruning_path(values, training, slice(None), settings)
        uses_cv = self.prune == "cv" or (self.prune == "auto" and self.cv is not None)
        if uses_cv and training.splits:
            losses = compute_held_out_losses(values, training, settings, len(path.terms))
        else:
            losses = path.compute_gcv(settings.penalty)
        kept = sorted(path.subsets[np.argmin(losses)], key=lambda j: _get_sort_key(path.terms[j]))
        fit = fit_irls(
            path.matrix[:, kept], training.y, training.w, training.family, training.offset
        )
        if fit.separated_row_count:
            training.report(
                DiagnosticKind.SEPARATION,
                f"Separation: the hinges predict the outcome of {fit.separated_row_count:,} "
                "rows perfectly. "
                "Their coefficients were held finite by adding half an observation.",
                "hinges",
            )
        terms = [path.terms[j] for j in kept]
        limits = compute_term_limits(path.terms, path.matrix)[:, kept]
        self._terms = HingePredictor(inputs, fit.coef, self.family, terms, limits)
        self.details_ = {"terms grown": len(path.terms), "terms kept": len(terms)}
        return self._terms

    def _resolve_settings(self, input_count: int) -> ForwardPassSettings:
        require_number("degree", self.degree, 1, 10, is_integer=True)
        default = min(200, max(20, 2 * input_count)) + 1
        max_terms = default if self.max_terms is None else self.max_terms
        penalty = min(self.degree + 1, 3) if self.penalty is None else self.penalty
        require_number("max_terms", max_terms, 1, MAX_TERMS, is_integer=True)
        require_number("threshold", self.threshold, 0, 1)
        require_number("penalty", penalty, 0, 1000)
        max_rows = np.inf if self.max_forward_rows is None else self.max_forward_rows
        require_number("max_forward_rows", max_rows, 1, np.inf)
        return ForwardPassSettings(self.degree, max_terms, self.threshold, penalty, max_rows)


def _get_sort_key(term: Term) -> tuple[int, list[int], list[float]]:
    return len(term), [factor.variable for factor in term], [factor.knot for factor in term]
