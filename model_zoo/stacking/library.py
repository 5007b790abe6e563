"""The candidates of a Super Learner: the presets, and the user's own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from sklearn.base import clone

from cv_schemes.errors import InputError, require_names
from cv_schemes.families import Multinomial
from model_zoo.base import Model, TrainingData
from model_zoo.boosting.estimator import WIDE_TABLE_VARIABLES, Boosted
from model_zoo.classes import is_multiclass
from model_zoo.formula import Formula, RandomEffect
from model_zoo.gam.estimator import GAM
from model_zoo.linear.formula_effects import untransform_terms
from model_zoo.linear.linear import Linear
from model_zoo.linear.splines import Splines
from model_zoo.mars.estimator import MARS
from model_zoo.mixed.estimator import Mixed
from model_zoo.preprocessing.bounds import WithinRange
from model_zoo.registry import model_for
from model_zoo.stacking.adapters import OnClasses, OnColumns
from model_zoo.stacking.classifier import Classifier
from model_zoo.stacking.quadratic import MAX_MAIN_COLUMNS, QuadraticRidge

SPLINE_SIZE = 3
# A multinomial fit takes a tree per class and round. This covers a scale from 0 to 10.
MAX_RELAXED_CLASSES = 11


def build_library(
    name: str, formula: Formula, seed: int, known_effects: tuple[RandomEffect, ...] = ()
) -> dict[str, Any]:
    """Build a preset library, which depends on the formula and not on the data.

    Parameters
    ----------
    name : {"default", "paper"}
    formula : Formula
    seed : int
        Seed of the boosted candidates.
    known_effects : tuple of RandomEffect
        The formula's random effects whose groups the scheme does not hold out.

    Returns
    -------
    dict
        Unfitted models by name.
    """
    require_names([name], ("default", "paper"), "library")
    library: dict[str, Any] = {"formula": model_for(formula.rhs)}
    if name == "paper":
        grid = product((100, 200, 500), range(1, 7), (0.01, 0.1))
        return library | {
            f"boosted, {trees} trees, depth {depth}, rate {rate}": Boosted(
                n_rounds=trees, max_depth=depth, learning_rate=rate, random_state=seed
            )
            for trees, depth, rate in grid
        }
    # Models that ignore the held-out groups also use the differences between them, which may
    # predict a new group better. So only one boosted candidate has those random effects.
    known = untransform_terms(replace(formula, random=known_effects))
    mars = MARS(degree=2, prune="gcv", max_forward_rows=20_000)
    library |= {
        "mean": Linear(replace(formula, terms=(), random=()).rhs),
        "rescaled": WithinRange(model=Linear(), rescale=True),
        "quadratic": WithinRange(model=QuadraticRidge(), max_rows=50_000, rescale=True),
        "gam": WithinRange(model=GAM(smooth_all=True)),
        "mars": WithinRange(model=mars, max_rows=100_000, rescale=True),
        "boosted": Boosted(random_state=seed),
        "boosted, deep": Boosted(
            known,
            max_depth=7,
            min_leaf=20,
            max_split_variables=WIDE_TABLE_VARIABLES,
            random_state=seed,
        ),
    }
    if known_effects:
        library["rescaled"] = WithinRange(known, model=Mixed(), rescale=True)
    # On a wide table, the pairwise search of MARS would dominate the run time.
    if len(formula.variables) > WIDE_TABLE_VARIABLES:
        del library["mars"]
    if len(formula.variables) > MAX_MAIN_COLUMNS or formula.absorbed:
        del library["quadratic"]
    return library


def adapt_to_classes(library: dict[str, Any], training: TrainingData) -> dict[str, Any]:
    """Replace the candidates of a preset `library` that cannot fit the classes of `training`.

    Splines replace the penalised models. Ordered classes also get multinomial candidates, so that
    the benchmark does not assume proportional odds.

    Parameters
    ----------
    library : dict
        The result of `build_library`.
    training : TrainingData

    Returns
    -------
    dict
    """
    kept = {
        name: model
        for name, model in library.items()
        if getattr(model, "model", model).allows_multiclass
    }
    if len(kept) == len(library):
        return kept
    kept["splines"] = WithinRange(model=Splines(size=SPLINE_SIZE), rescale=True)
    is_relaxed = training.family.is_ordered and not training.formula.offsets
    if is_relaxed and 2 < training.class_count <= MAX_RELAXED_CLASSES:
        for name in ("rescaled", "boosted"):
            kept[f"{name}, multinomial"] = clone(kept[name]).set_params(family=Multinomial.name)
    return kept


def name_estimators(models: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """Give each model a unique name.

    Parameters
    ----------
    models : mapping or sequence
        A sequence may hold estimators, model names and (name, estimator) pairs.

    Returns
    -------
    dict
        Models by name. An unnamed estimator gets the name of its class.
    """
    if isinstance(models, Mapping):
        return dict(models)
    by_name: dict[str, Any] = {}
    for model in [models] if isinstance(models, str) else models:
        if isinstance(model, str):
            by_name[model] = model
            continue
        # A forest has the attribute `estimator` too, but only a wrapper has the parameter.
        params = model.get_params(deep=False) if hasattr(model, "get_params") else {}
        label = type(model if params.get("estimator") is None else params["estimator"]).__name__
        name, model = model if isinstance(model, tuple) else (label, model)
        by_name[f"{name} {len(by_name) + 1}" if name in by_name else name] = model
    return by_name


def wrap_estimator(
    model: Any, formula: Formula, family: str, cv: Any, classes: Sequence[int] | None = None
) -> Any:
    """Adapt an estimator to a formula, a family and a scheme.

    Parameters
    ----------
    model : estimator
    formula : Formula
        Supplies the variables, unless `model` has its own.
    family : str
    cv : splitter or None
        Used unless `model` has its own.
    classes : sequence of int, optional
        The codes of a multiclass outcome. An ordinal or multinomial `model` then keeps its family.

    Returns
    -------
    Model, OnColumns or OnClasses
        Unfitted.
    """
    if not hasattr(model, "fit"):
        raise InputError(f"{model!r} is not a model. Give a scikit-learn estimator.")
    if isinstance(model, Classifier):
        model = model.build_model()
    if not isinstance(model, Model | OnColumns):
        # It has no offset, so it gets the offset's columns as variables; likewise the factors.
        columns = dict.fromkeys(
            formula.variables + formula.offset_columns + formula.absorbed_columns
        )
        model = OnColumns(model, list(columns), cv=cv)
        return model if classes is None else OnClasses(model, classes, family=family)
    model = clone(model)
    if model.cv is None:
        model.set_params(cv=cv)
    if isinstance(model, Model):
        rhs = untransform_terms(formula) if isinstance(model, Boosted) else formula.untransformed
        if classes is not None:
            family = model.family if is_multiclass(model.family) else family
            model.set_params(classes=classes)
        model.set_params(family=family, formula=model.formula or rhs)
    elif classes is not None:
        return OnClasses(model, classes, family=family)
    return model
