"""The SHAP values of a study's own model or boosted trees, as a step of their own."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone

from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from model_zoo.boosting.estimator import Boosted
from model_zoo.boosting.shap_values import DEFAULT_SAMPLE_SIZE, Shap
from model_zoo.stacking.frames import convert_to_pandas
from model_zoo.stacking.user_model import INPUT_ERRORS
from model_zoo.stacking.user_shap import UserShap, explain_user_model
from workbench.execution.evaluator import TaskData
from workbench.results.base import Chart, Result, Table
from workbench.steps.refit import plots
from workbench.study import Study

if TYPE_CHECKING:
    from shap import Explanation as ShapExplanation

MAX_CELLS = 200_000_000


def explain(study: Study, *, rows: int = DEFAULT_SAMPLE_SIZE, label: Any = None) -> Explanation:
    """SHAP values and pairwise interaction values of the study's `model`, by original column.

    Without a model, those of boosted trees on the formula's variables.
    Rows that a study keeps with `impute` are explained with their missing values left missing.

    Parameters
    ----------
    study : Study
        Supplies the rows, the weights, and the model or the formula's variables.
    rows : int
        The most rows to explain; they are drawn at random.
    label : optional
        For a multinomial outcome, or a `model` of several classes, the class to explain. By default
        `values` are those of the most frequent class, and the trees' importance covers all classes.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> from case_studies import load
    >>> from workbench import Study
    >>> explain(Study(load("toy"), "concern ~ age + female")).importance["variable"].tolist()
    ['age', 'female']
    """
    if rows < 1:
        raise InputError(f"rows is {rows!r}. Explain at least one row.")
    if study.has_model:
        return _explain_user_model(study, rows, label)
    if not study.variables:
        raise InputError(f"The formula {study.formula_text!r} has no variable to explain. Add one.")
    if study.imputed:
        title = "Fitting boosted to all rows"
        [(X, trees)] = study.map_cached(
            _fit_with_missing_values, [study.build_model("boosted")], title
        )
    else:
        X, trees = study.X, study.fit("boosted")
    shap = Shap.from_trees(trees, X, study.w, rows, study.seed)
    return Explanation.from_shap(study, shap, X, label)


def _explain_user_model(study: Study, rows: int, label: Any) -> Explanation:
    code, names = None, study.classes
    if names:
        label = (
            names[np.bincount(study.y.astype(np.intp)).argmax()] if label is None else str(label)
        )
        require_names([label], names, "class")
        code = names.index(label)
    elif label is not None:
        raise InputError(f"label is {label!r}, but the outcome is {study.family}. Leave it out.")
    try:
        model = study.fit("hypothesis")
    except INPUT_ERRORS as error:
        raise InputError(f"Your model cannot be fitted to all rows: {error}") from error
    shap = explain_user_model(model, study.X, study.w, size=rows, seed=study.seed, class_code=code)
    data = convert_to_pandas(model.select_inputs(study.X.iloc[shap.rows]))
    data = data.set_axis(shap.names, axis=1).set_axis(pd.Index(study.rows[shap.rows], name="row"))
    return Explanation(study=study, shap=shap, data=data, label=label)


def _fit_with_missing_values(sample: TaskData, trees: Boosted) -> tuple[pd.DataFrame, Boosted]:
    return sample.X, clone(trees).fit(sample.X, sample.y, sample.w)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation(Result):
    """SHAP values of each variable. Categoricals stay whole.

    A row's values and `baseline` add up to the prediction, less any offset, on `scale`.
    """

    title: ClassVar[str] = "What the predictions rely on"

    shap: Shap
    data: pd.DataFrame
    """The explained rows' variables, indexed by the input's row numbers."""
    label: str | None = None
    """The class that `values` explain, if classes have values of their own."""
    class_shap: Shap | None = None
    """The trees' values for every class, unless one class was requested."""

    @classmethod
    def from_shap(cls, study: Study, shap: Shap, X: pd.DataFrame, label: Any = None) -> Explanation:
        """Return the record of `shap`. `X` holds the study's rows as the trees received them.

        `label` is as in `explain`.
        """
        index = pd.Index(study.rows[shap.rows], name="row")
        data = X[shap.names].iloc[shap.rows].set_axis(index)
        if not shap.has_classes:
            if label is not None:
                raise InputError(
                    f"label is {label!r}, but the outcome is {study.family}. Leave it out."
                )
            return cls(study=study, shap=shap, data=data)
        codes, counts = np.unique(study.y.astype(np.intp), return_counts=True)
        labels = [study.classes[code] for code in codes]
        chosen = labels[counts.argmax()] if label is None else str(label)
        require_names([chosen], labels, "class")
        selected, class_shap = (
            shap.select_class(labels.index(chosen)),
            shap if label is None else None,
        )
        return cls(study=study, shap=selected, data=data, label=chosen, class_shap=class_shap)

    @property
    def scale(self) -> str:
        """Either "link", or "response" if the values add up to the predicted mean itself."""
        return "response" if isinstance(self.shap, UserShap) and not self.shap.is_link else "link"

    @property
    def _quantity(self) -> str:
        """What the values add up to, in words."""
        family = get_family(self.study.family)
        if self.label is not None and self.scale == "response":
            return f"the probability of {self.label}"
        if self.label is not None:
            return f"the log odds of {self.label} against the average class"
        if family.is_ordered and self.scale == "link":
            return "the log odds of a higher class"
        if self.scale == "response" or family.is_least_squares:
            return f"the predicted {family.mean_name}"
        return f"the prediction {family.link_function.scale_description}"

    @property
    def baseline(self) -> float:
        """The constant to which a row's `values` are added, on `scale`."""
        return self.shap.baseline

    @property
    def values(self) -> pd.DataFrame:
        """One column per variable, indexed by the input's row numbers."""
        return pd.DataFrame(self.shap.values, self.data.index, self.shap.names)

    @property
    def importance(self) -> pd.DataFrame:
        """Each variable's weighted mean absolute SHAP value."""
        return pd.DataFrame(
            (self.class_shap or self.shap).compute_importance().items(),
            columns=["variable", "importance"],
        )

    @property
    def interactions(self) -> pd.DataFrame:
        """The weighted root mean square of each pair's interaction values."""
        strengths = (self.class_shap or self.shap).compute_pair_strengths()
        rows = [(*pair, strength) for pair, strength in strengths.items()]
        return pd.DataFrame(rows, columns=["first", "second", "strength"])

    def to_shap(self, interactions: bool = False) -> ShapExplanation:
        """Return the values, or with `interactions` the pairwise ones, for the `shap` package."""
        import shap

        count, names = len(self.shap.rows), self.shap.names
        if interactions and count * len(names) ** 2 > MAX_CELLS:
            raise InputError(
                f"Pairwise values of {len(names):,} variables on {count:,} rows are past "
                f"{MAX_CELLS:,} cells. Explain fewer rows, or read `interactions`."
            )
        codes = self.data.apply(
            lambda x: x if x.dtype.kind in "biuf" else x.astype("category").cat.codes
        )
        return shap.Explanation(
            self.shap.build_interaction_array() if interactions else self.shap.values,
            base_values=np.full(count, self.baseline),
            data=codes.to_numpy(dtype=float, na_value=np.nan),
            display_data=self.data.to_numpy(),
            feature_names=names,
        )

    def waterfall(self, row: int | None = None) -> Chart:
        """Return the waterfall chart of input row `row`; by default, the farthest from average."""
        values = self.values
        row = int(values.sum(axis=1).abs().idxmax()) if row is None else row
        if row not in values.index:
            raise InputError(f"Row {row} was not explained. Choose one of `values.index`.")
        label = self._quantity[0].upper() + self._quantity[1:]
        draw = partial(
            plots.draw_waterfall, values.loc[row], self.data.loc[row], self.baseline, label
        )
        return Chart(f"From the average prediction to that for row {row}.", draw)

    def answers(self) -> list[str]:
        names = ", ".join(self.importance["variable"][:3])
        sentences, owner = [f"The trees rely most on {names}."], "Their"
        if self.label is not None and self.class_shap is None:
            sentences = [f"For {self._quantity}, the trees rely most on {names}."]
        if self.study.has_model:
            sentences, owner = [f"For {self._quantity}, your model relies most on {names}."], "Its"
        for first, second, _ in self.interactions[:1].itertuples(index=False):
            sentences.append(f"{owner} strongest interaction is between {first} and {second}.")
        return sentences

    def build_json_fields(self) -> dict[str, Any]:
        fields = {"importance": self.importance, "interactions": self.interactions[:50]}
        return {"explanation": fields | {"scale": self.scale}}

    def tables(self) -> dict[str, Table]:
        return {
            "shap_importance": Table("Mean absolute SHAP value.", self.importance),
            "shap_interactions": Table(
                "The strongest pairs.", self.interactions[: plots.MAX_BAR_COUNT]
            ),
        }

    def build_optional_charts(self) -> dict[str, Chart]:
        return {"shap_waterfall": self.waterfall()} if self.shap.names else {}

    def build_charts(self) -> dict[str, Chart]:
        if not self.shap.names:
            return {}
        pairs = self.interactions
        strengths = (
            pairs["strength"].set_axis(pairs["first"] + " and " + pairs["second"])
            if len(pairs)
            else None
        )
        importance = self.importance.set_index("variable")["importance"]
        subject = "your model" if self.study.has_model else "boosted trees"
        quantity = "the classes' log odds" if self.class_shap else self._quantity
        charts = {
            "shap_importance": Chart(
                f"How far each variable moves {quantity}, under {subject}.",
                partial(plots.draw_bars, importance, "Mean absolute SHAP value"),
            ),
        }
        if strengths is not None:
            charts["shap_interactions"] = Chart(
                "How far each pair moves the predictions, beyond its two variables alone.",
                partial(plots.draw_bars, strengths, "Root mean square of SHAP interaction values"),
            )
        return charts
