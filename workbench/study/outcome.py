"""The outcome as numbers, and its family."""

import ast

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.formula import Formula
from model_zoo.formula.evaluation import bind_parameters, evaluate_expression, learn_parameters
from workbench.reading import as_binary
from workbench.study.classes import encode_class_outcome
from workbench.study.config import StudyConfig


def compute_outcome(
    formula: Formula, inputs: pd.DataFrame, config: StudyConfig, has_codes: bool = False
) -> tuple[pd.Series, str, list[str], list[str]]:
    """Evaluate the left side of `formula` on `inputs`, and return it as `encode_outcome` does.

    The last item holds the class labels of a multiclass outcome, and is otherwise empty.
    `has_codes` is as in `encode_class_outcome`.

    `scale(y)` and `center(y)` only change the outcome's unit, on which no fit depends. Any other
    learned outcome would leak the test rows, and raises `InputError`.
    """
    assert formula.response is not None
    node, name, family = formula.response.arguments[0], formula.response.text, config.family
    for text, parameters in learn_parameters(node, inputs).items():
        if text != name or not get_family(family := family or "gaussian").is_least_squares:
            numbers = ", ".join(f"{value:.6g}" for value in parameters)
            raise InputError(
                f"{text} learns from the rows, which an outcome may do only as the whole left side "
                f"of a Gaussian model. Give the numbers, as in {text[:-1]}, {numbers})."
            )
    if formula.has_trials:
        family = get_family(family or "binomial").attach_trials().name
    positive = None if config.positive is None else str(config.positive)
    values = formula.evaluate_outcome(inputs)
    match node:
        case ast.Call(ast.Name("cut")):  # Intervals have an order.
            values = values.cat.as_ordered()
    if classes := encode_class_outcome(values, name, config, has_codes):
        return classes
    return *encode_outcome(values, name, family, positive), []


def compute_trials(
    formula: Formula, inputs: pd.DataFrame, weights: pd.Series, is_kept: IndexArray
) -> FloatArray:
    """Count the trials of a left side `cbind(successes, failures)`.

    Parameters
    ----------
    formula : Formula
    inputs : DataFrame
        The columns of the left side.
    weights : Series
        The sampling weights, which must not be the trials once more.
    is_kept : ndarray of bool
        The rows to evaluate. The others get 0.

    Returns
    -------
    ndarray of shape (rows,)
    """
    trials = np.zeros(len(inputs))
    trials[is_kept] = counts = formula.evaluate_trials(inputs[is_kept])
    if len(np.unique(counts)) > 1 and np.array_equal(counts, weights[is_kept]):
        raise InputError(
            f"The weights {weights.name!r} are the trials, by which {formula.outcome} already "
            "weights each row. Leave out --weights."
        )
    return trials


def standardise_outcome(
    formula: Formula, inputs: pd.DataFrame, is_used: IndexArray
) -> tuple[pd.Series, str] | None:
    """Evaluate a left side `scale(y)` or `center(y)` with the parameters of the used rows.

    Parameters
    ----------
    formula : Formula
    inputs : DataFrame
        The columns of the left side in the complete rows.
    is_used : ndarray of bool
        False for the holdout rows.

    Returns
    -------
    (Series, str) or None
        The outcome of `inputs` and a note on the parameters; None for any other left side.
    """
    assert formula.response is not None
    node, name = formula.response.arguments[0], formula.response.text
    if not (parameters := learn_parameters(node, inputs[is_used])):
        return None
    steps = zip(("subtracts", "divides by"), parameters[name], strict=False)
    change = " and ".join(f"{verb} {value:.6g}" for verb, value in steps)
    note = f"{name} {change}, from the rows used. Predictions are on that scale."
    values = evaluate_expression(bind_parameters(node, parameters), inputs)
    return pd.Series(values, inputs.index), note


def encode_outcome(
    values: pd.Series, name: str, family: str | None, positive: str | None
) -> tuple[pd.Series, str, list[str]]:
    """Validate the outcome, and convert it to floats.

    Parameters
    ----------
    values : Series
    name : str
        The formula's left side.
    family : str or None
        By default binomial for two distinct values, else Gaussian.
    positive : str or None
        The level of a binary outcome that is coded 1.

    Returns
    -------
    y : Series
    family : str
    warnings : list of str
    """
    levels = values.unique()
    if len(levels) < 2:
        raise InputError(
            f"The outcome {name!r} is {values.iloc[0]} in every row used, so there is nothing "
            "to predict. Choose an outcome that varies."
        )
    is_numeric = pd.api.types.is_numeric_dtype(values)
    if not is_numeric:
        levels = list({str(level).casefold(): level for level in levels}.values())
    if family is None:
        family = "binomial" if len(levels) == 2 else "gaussian"
    distribution = get_family(family).resolve_variant(values)
    family = distribution.specification
    if distribution.is_categorical:
        if len(levels) > 2:
            counts = values.value_counts()
            condition = f"> {values.min():g}" if is_numeric else f"== {counts.index[1]!r}"
            raise InputError(
                f"The outcome {name!r} has {len(levels)} values, such as "
                f"{counts.index[-1]:{'g' * is_numeric}}, but a binary one needs two. "
                f"{_describe_share_remedies(values, name) if is_numeric else ''}"
                f"Recode it, or write the outcome as I({name} {condition})."
            )
        coded, label = as_binary(values.rename(name), positive)
        is_unchanged = is_numeric and (coded == values).all()
        notes = [] if is_unchanged else [f"In {name}, {label} counts as 1."]
        return coded.astype(float), family, notes
    if positive is not None:
        raise InputError(
            f"--positive is {positive!r}, but {name!r} is modelled as {family}, not as yes or no. "
            f"Leave it out, or write the outcome as a condition such as I({name} == ...)."
        )
    if not is_numeric:
        raise InputError(
            f"The outcome {name!r} holds {len(levels)} categories, such as {levels[0]!r}. "
            f"Choose a number column, or model one category with I({name} == {levels[0]!r}). "
            "If value labels or ordered levels stand for a numeric scale, such as a Likert item, "
            f"write I({name}) as the outcome to fit their codes. To model every category, use "
            "--family ordinal or --family multinomial."
        )
    distribution.validate_outcome(values.to_numpy(float), name)
    others, notes = values[~np.isin(values, (0, 1))], []
    if distribution.is_least_squares and 0 < len(others) <= 0.002 * len(values):
        notes.append(
            f"{name} is 0 or 1 except in {len(others)} rows (such as {others.iloc[0]:g}), so it is "
            f"treated as continuous. For a binary outcome, write I({name} > 0)."
        )
    return values.astype(float), family, notes


def _describe_share_remedies(values: pd.Series, name: str) -> str:
    """Return sentences, each with a trailing space, on how `values` above 1 can become a share."""
    if values.min() < 0:
        return ""
    sentences = ["A share lies from 0 to 1. "]
    if values.max() <= 100:
        sentences.append(f"For a percentage write I({name} / 100). ")
    if (values % 1 == 0).all():
        sentences.append(f"For successes out of trials write cbind({name}, trials - {name}). ")
    return "".join(sentences)
