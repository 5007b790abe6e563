"""Estimators for a study's formula, from the names in `model_zoo.registry` or from objects."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sklearn.base import clone

from cv_schemes.dependence.registry import list_group_columns
from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from cv_schemes.splitters import Splitter
from model_zoo.base import Model
from model_zoo.classes import refuse_multiclass
from model_zoo.diagnostics import format_names
from model_zoo.formula import quote_name
from model_zoo.linear.formula_effects import untransform_terms
from model_zoo.registry import MODELS, get_estimator_class, model_for
from model_zoo.stacking.adapters import OnClasses, OnColumns
from model_zoo.stacking.classifier import Classifier
from model_zoo.stacking.library import name_estimators, wrap_estimator
from model_zoo.stacking.user_model import UserModel
from workbench.study.naive import NAIVE, build_naive_forecast

if TYPE_CHECKING:
    from workbench.study.study import Study

type Models = Sequence[Any] | Mapping[str, Any]
"""Names and estimators in a list, or by name."""

MODEL_NAMES = ("hypothesis", "benchmark", "refit", NAIVE, *MODELS)


def build_estimators(study: Study, models: Models, cv: Splitter) -> dict[str, Any]:
    """Build unfitted estimators for a study.

    Parameters
    ----------
    study : Study
    models : list or dict
        Names and estimators.
    cv : Splitter
        The inner folds of estimators that have no `cv` of their own.

    Returns
    -------
    dict of str to estimator
    """
    return {
        name: build_named_model(study, model, cv)
        if isinstance(model, str)
        else _wrap_for_study(study, model, cv)
        for name, model in name_estimators(models).items()
    }


def build_named_model(study: Study, name: str, cv: Splitter) -> Any:
    """Build one unfitted estimator with a study's formula, family and seed.

    Parameters
    ----------
    study : Study
    name : str
        The model's name.
    cv : Splitter
        The inner folds for tuning.

    Returns
    -------
    estimator
    """
    require_names([name], MODEL_NAMES, "model")
    if name == NAIVE:
        return build_naive_forecast(study, cv) or model_for("1", family=study.model_family)
    name = "super_learner" if name == "benchmark" else name
    formula = study.formula
    params: dict[str, Any] = {"family": study.model_family, "cv": cv}
    if study.classes:
        _require_class_support(study, name)
        params["classes"] = study.dataset.class_codes
    if name == "hypothesis" and study.has_model:
        return _build_user_model(study, cv)
    if name == "hypothesis":
        return model_for(formula.rhs, **params)
    if name == "refit":
        from workbench.search import Refit

        model = Refit(
            formula.rhs,
            dependence=study.dependence,
            max_terms=study.max_terms,
            keep_terms=bool(study.config.keep_terms),
            proposer=_build_user_model(study, cv) if study.has_model else None,
            **params,
        )
    else:
        rhs = formula.rhs if name == "super_learner" else formula.untransformed
        if name == "boosted":
            rhs = untransform_terms(formula)
        elif name == "mixed":
            groups = [] if formula.random else _require_groups(study, name)
            # These groups get random effects in place of the absorbed ones.
            absorbed = [columns for columns in formula.absorbed if list(columns) not in groups]
            formula = formula.remove_absorbed().absorb(*absorbed)
            intercepts = (f"(1 | {':'.join(map(quote_name, group))})" for group in groups)
            rhs = formula.add_terms(*intercepts).rhs
        elif name == "fixed_effects":
            rhs = formula.remove_random_effects().rhs
            params["absorb"] = None if formula.absorbed else _require_groups(study, name)
        model = get_estimator_class(name)(rhs, **MODELS[name].params, **params)
    if "random_state" in model.get_params(deep=False):
        model.set_params(random_state=study.seed)
    return model


def list_missing_value_warnings(study: Study, estimators: Mapping[str, Any]) -> list[str]:
    """Warn about the third-party `estimators` from which a formula hides missing values."""
    names = [name for name, model in estimators.items() if isinstance(model, OnColumns | OnClasses)]
    columns = [n for n in study.variables if n in study.imputed or f"missing {n}" in study.dropped]
    if study.has_model or not (names and columns):
        return []
    change = "filled" if study.imputed else "dropped with their rows"
    return [
        f"{', '.join(names)}: missing values in {format_names(columns)} were {change}, as for the "
        "formula. To score an estimator with them, use Study(table, outcome=..., model=...)."
    ]


def _build_user_model(study: Study, cv: Splitter) -> UserModel:
    if (user := study.user_estimator) is None:
        raise InputError(
            f"This study's model is {study.config.model}, which a study file cannot hold. In "
            "Python, use StudyConfig.from_file(path).build_study(model=...). To use a formula "
            "in its place, give -f."
        )
    estimator = clone(user.estimator)
    if isinstance(estimator, Model | Classifier):
        estimator = _wrap_estimator(study, estimator, cv)
    return UserModel(
        estimator, user.table, family=study.model_family, cv=cv, cache_token=user.cache_token
    )


def _wrap_for_study(study: Study, model: Any, cv: Splitter) -> Any:
    """Beside a user's estimator, other third-party estimators get the same frame."""
    user = study.user_estimator
    if user and hasattr(model, "fit") and not isinstance(model, Model | Classifier | OnColumns):
        return UserModel(model, user.table, family=study.model_family, cv=cv)
    return _wrap_estimator(study, model, cv)


def _wrap_estimator(study: Study, model: Any, cv: Splitter) -> Any:
    return wrap_estimator(model, study.formula, study.model_family, cv, study.dataset.class_codes)


def _require_class_support(study: Study, name: str) -> None:
    if name in MODELS and not get_estimator_class(name).allows_multiclass:
        remedy = "Choose among linear, splines, boosted, benchmark and refit."
        refuse_multiclass(get_family(study.family), f"The model {name!r}", remedy)


def _require_groups(study: Study, name: str) -> list[list[str]]:
    if not (groups := list_group_columns(study.dependence)):
        raise InputError(f"The model {name!r} needs groups. Declare them with --group.")
    return groups
