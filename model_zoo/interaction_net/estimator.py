"""An elastic net over curves and pairwise products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError, require_names
from model_zoo.base import Model, TrainingData
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.formula.design import MAX_CELLS
from model_zoo.interaction_net.expansion import LazyMatrix, NetPredictor, learn_expansion
from model_zoo.interaction_net.path import NetProblem
from model_zoo.interaction_net.tuning import NetSettings, fit_net
from model_zoo.linear.backfitting import backfit_effects
from model_zoo.linear.inputs import Inputs, require_number

MAX_COLUMNS = 6000


@dataclass(eq=False, repr=False, kw_only=True)
class InteractionNet(Model):
    """An elastic net or adaptive lasso over the inputs, their curves and their pairwise products.

    The penalty and the mixture are tuned in `cv`. Past the training range, main effects continue
    in a straight line, while curves and products are held at the edge. An unseen level gets the
    average over the training levels.

    Parameters
    ----------
    formula : str, optional
        The inputs. Each may be a column or an expression such as `log(x)`.
    family : str
        The outcome's distribution, as in `Model`.
    cv : splitter, optional
        By default five shuffled folds.
    degree : int
        Columns per numeric input: the highest power, or a spline's degrees of freedom.
    basis : {"polynomial", "spline"}
        Powers, or natural cubic splines with knots at quantiles.
    interactions : bool
        Whether to add the product of each pair of inputs.
    l1_ratio : float or list of float, optional
        The mixtures to try, from near 0 (ridge) to 1 (lasso). By default 1 and 0.2.
    adaptive : bool
        Divide each column's penalty by a first estimate of its effect (Zou 2006). This selects
        fewer terms, and shrinks them less. The default mixture is then 1.
    hierarchy : bool
        Keep main effects under their products and curves, and lower powers under higher ones.
    penalty : float, optional
        A fixed penalty, on the scale of glmnet's lambda. It takes the first `l1_ratio`.

    Attributes
    ----------
    penalty_, l1_ratio_ : float
        The penalty and the mixture of the final fit.

    Examples
    --------
    >>> table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=list("abc"))
    >>> model = InteractionNet("a + b + c").fit(table, table.a + 2 * table.a * table.b)
    >>> model.predict(pd.DataFrame({"a": [1], "b": [1], "c": [0]})).round(2)
    array([3.])
    """

    degree: int = 2
    basis: str = "polynomial"
    interactions: bool = True
    l1_ratio: float | Sequence[float] | None = None
    adaptive: bool = False
    hierarchy: bool = True
    penalty: float | None = None
    allows_absorbed = True

    def summary(self) -> pd.DataFrame:
        """Return the selected terms, with coefficients per unit and per standard deviation.

        The coefficients are shrunk towards 0, and have no standard errors.

        Returns
        -------
        DataFrame
        """
        check_is_fitted(self, "predictor_")
        coef = self._terms.coef
        table = self._terms.expansion.describe_columns(self._terms.inputs)
        table["coefficient"] = coef / table.pop("unit")
        table["standardised"] = coef * self.deviations_
        return table[(coef != 0) | (table.kind == "intercept")].reset_index(drop=True)

    def _fit(self, training: TrainingData) -> None:
        self.predictor_ = backfit_effects(training, self._fit_terms)

    def _fit_terms(self, training: TrainingData) -> NetPredictor:
        settings, family = self._resolve_settings(), training.family
        inputs, values = Inputs.from_training(training)
        expansion = learn_expansion(
            inputs, values, training, self.degree, self.basis, self.interactions
        )
        width, is_lazy = len(expansion.parents), family.is_least_squares
        if width > MAX_COLUMNS or (not is_lazy and width * values.row_count > MAX_CELLS):
            raise InputError(
                f"The expansion has {width:,} columns for {values.row_count:,} rows. The limits "
                f"are {MAX_COLUMNS:,} columns and, unless Gaussian, {MAX_CELLS:,} cells. Name "
                "fewer inputs, lower the degree, or set interactions=False."
            )
        matrix: Any = LazyMatrix(expansion, values)
        shifts = np.zeros(width)
        if not is_lazy:  # Uncentred, rare levels' columns are sparse. Only the intercept differs.
            matrix, shifts = expansion.build_matrix(values), expansion.rare_shares
            matrix += shifts
        problem = NetProblem(matrix, training.y, training.w, training.offset, family)
        splits = training.splits if self.penalty is None else []
        parents = expansion.parents if self.hierarchy else None
        fit = fit_net(problem, splits, np.arange(width) == 0, settings, parents)
        if splits and not fit.is_tuned:
            message = "Too few units have events, so the penalty was not tuned."
            training.report(DiagnosticKind.UNTUNED, message)
        if family.is_categorical and np.array_equal(matrix @ fit.coef > 0, training.y == 1):
            training.report(
                DiagnosticKind.SEPARATION,
                "Separation: the terms predict every training row's outcome. Only the penalty "
                "holds the coefficients finite.",
            )
        fit.coef[0] += shifts @ fit.coef
        self.penalty_, self.l1_ratio_ = fit.penalty, fit.l1_ratio
        self.deviations_ = np.where(fit.coef == 0, 0.0, fit.deviations)
        self._terms = NetPredictor(inputs, fit.coef, self.family, expansion)
        term_count = int(np.count_nonzero(fit.coef[1:]))
        self.details_ = {"penalty": fit.penalty, "l1_ratio": fit.l1_ratio, "terms kept": term_count}
        return self._terms

    def _resolve_settings(self) -> NetSettings:
        require_names([self.basis], ["polynomial", "spline"], "basis")
        require_number("degree", self.degree, 1, 10, is_integer=True)
        default = [1.0] if self.adaptive else [1.0, 0.2]
        ratios = default if self.l1_ratio is None else np.ravel(self.l1_ratio).tolist()
        for ratio in ratios or [self.l1_ratio]:
            require_number("l1_ratio", ratio, 0.001, 1)
        if self.penalty is not None:
            require_number("penalty", self.penalty, 1e-300, np.inf)
        return NetSettings(ratios, self.adaptive, self.penalty)
