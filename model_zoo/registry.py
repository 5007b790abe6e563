"""The models by name, and their saved predictors by kind. Classes are imported on first use."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple

from cv_schemes.errors import require_names


class ModelEntry(NamedTuple):
    """One model. An entry in `MODELS` exports it from `model_zoo` and names it in studies.

    Attributes
    ----------
    estimator : str
        Its class, as ``module:Class`` below `model_zoo`.
    kind, predictor : str or None
        The ``kind`` that `export` stores, and the class that restores it. None if the model exports
        the predictor of another entry.
    params : dict
        Constructor arguments for use in a study.
    """

    estimator: str
    kind: str | None = None
    predictor: str | None = None
    params: Mapping[str, Any] = {}


MODELS = {
    "linear": ModelEntry("linear.linear:Linear", "linear", "linalg.predictor:LinearPredictor"),
    "splines": ModelEntry("linear.splines:Splines"),
    "gam": ModelEntry("gam.estimator:GAM", params={"smooth_all": True}),
    "mars": ModelEntry("mars.estimator:MARS", "mars", "mars.basis:HingePredictor"),
    "interaction_net": ModelEntry(
        "interaction_net.estimator:InteractionNet",
        "interaction_net",
        "interaction_net.expansion:NetPredictor",
    ),
    "boosted": ModelEntry(
        "boosting.estimator:Boosted", "boosted", "boosting.estimator:BoostedPredictor"
    ),
    "forest": ModelEntry(
        "forest:Forest", "forest", "forest:ForestPredictor", params={"tune_trees": True}
    ),
    "bart": ModelEntry("bart.estimator:BART", "bart", "bart.estimator:BartPredictor"),
    "mixed": ModelEntry("mixed.estimator:Mixed", "mixed", "mixed.predictor:MixedPredictor"),
    "fixed_effects": ModelEntry(
        "linear.fixed_effects:FixedEffects",
        "fixed_effects",
        "linear.effects:FixedEffectsPredictor",
    ),
    "super_learner": ModelEntry(
        "stacking.super_learner:SuperLearner", "stack", "stacking.super_learner:Stack"
    ),
}
# A "bounded" predictor wraps that of any model. A "quadratic" one is a member of a stack.
PREDICTORS = {
    "bounded": "preprocessing.bounds:BoundedPredictor",
    "boosted_classes": "boosting.classes:BoostedClassPredictor",
    "linear_classes": "linear.classes:ClassPredictor",
    "quadratic": "stacking.quadratic:QuadraticPredictor",
} | {entry.kind: entry.predictor for entry in MODELS.values() if entry.kind}


def get_estimator_class(name: str) -> Any:
    """Import and return the estimator class of the model `name`, a key of `MODELS`.

    Parameters
    ----------
    name : str

    Returns
    -------
    type
    """
    return resolve_name(f"model_zoo.{MODELS[name].estimator}")


def model_for(
    formula: str, *, family: str = "gaussian", cv: Any = None, classes: Any = None
) -> Any:
    """Build the estimator that the terms of a formula require.

    Parameters
    ----------
    formula : str
        A whole formula, or its right side.
    family : str
        The outcome's distribution, as in `Model`.
    cv : splitter, optional
        The inner folds for tuning.
    classes : sequence, optional
        As in `Model`.

    Returns
    -------
    Model
        Unfitted: `Mixed` for ``(1 | g)``, `GAM` for ``s()`` or ``te()``, else `Linear`.

    Examples
    --------
    >>> type(model_for("s(age) + sex")).__name__
    'GAM'
    """
    from model_zoo.formula import parse

    parsed = parse(formula)
    has_smooths = any(factor.is_smooth for factor in parsed.factors)
    name = "mixed" if parsed.random else "gam" if has_smooths else "linear"
    return get_estimator_class(name)(formula, family=family, cv=cv, classes=classes)


def restore(saved: dict[str, Any]) -> Any:
    """Rebuild a predictor from plain data, without executing any of it.

    Parameters
    ----------
    saved : dict
        The value of a fitted model's `export`.

    Returns
    -------
    object
        Its ``predict(frame)`` gives the exported model's predictions.

    Examples
    --------
    >>> import pandas as pd
    >>> from model_zoo import Linear
    >>> X = pd.DataFrame({"x": [0.0, 1, 2]})
    >>> restore(Linear("x").fit(X, [1, 3, 5]).export()).predict(X).round().tolist()
    [1.0, 3.0, 5.0]
    """
    require_names([saved["kind"]], PREDICTORS, "kind of saved model")
    return resolve_name(f"model_zoo.{PREDICTORS[saved['kind']]}").from_dict(saved)
