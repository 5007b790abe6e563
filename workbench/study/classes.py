"""An outcome of several classes: its default family, and the order of its classes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.families import Family, Multinomial, Ordinal, get_family
from cv_schemes.typing import FloatArray
from model_zoo.classes import MAX_UNORDERED_CLASSES, check_class_count
from model_zoo.diagnostics import format_names
from model_zoo.formula import Formula
from model_zoo.formula.levels import encode_levels, format_level
from workbench.reading.notes import add_note, format_values
from workbench.reading.options import as_list
from workbench.reading.statistical_formats import NO_ANSWER
from workbench.study.config import StudyConfig

# With fewer rows than this, a class is absent from some training folds, or nearly so.
MIN_CLASS_ROWS = 5
MAX_NAMED_CLASSES = 12
# Labels without a rank on a scale. "No opinion" and "Not sure" are often its midpoint.
UNRANKED_LABEL = re.compile(
    rf"{NO_ANSWER.pattern}|\W*(\d+\W+)?"
    r"(can(.?t|not) (choose|say)|(prefer|rather) not to \w+|rather not say|does not apply)\W*",
    re.IGNORECASE,
)


class ClassOutcome(NamedTuple):
    """The `codes` from 0, the `family`'s name, `notes` for the report, and each code's label."""

    codes: pd.Series
    family: str
    notes: list[str]
    labels: list[str]


def choose_class_family(values: pd.Series, config: StudyConfig) -> Family | None:
    """Return the multiclass family of the outcome `values`, or None if it has another family."""
    if config.family is not None:
        family = get_family(config.family)
        return family if family.is_multiclass else None
    if pd.api.types.is_numeric_dtype(values):
        return None
    if len({str(label).casefold() for label in values.dropna().unique()}) <= 2:
        return None
    return Ordinal() if getattr(values.dtype, "ordered", False) else Multinomial()


def mask_unanswered(
    table: pd.DataFrame, inputs: pd.DataFrame, formula: Formula, config: StudyConfig
) -> pd.DataFrame:
    """Return `inputs` with labels such as "Don't know" missing, if the outcome is ordinal.

    Such a label has no rank, unless `config.classes` lists it. `table` receives a note.
    """
    if not (formula.response and formula.response.is_column):
        return inputs
    values = inputs[name := formula.outcome_columns[0]]
    family = choose_class_family(values, config)
    if not (family and family.is_ordered and values.dtype == "category"):
        return inputs
    labels = [label for label in values.cat.categories if isinstance(label, str)]
    listed = _parse_class_list(config, labels)
    if unanswered := [x for x in labels if UNRANKED_LABEL.fullmatch(x) and x not in listed]:
        add_note(table, f"In {name!r}, {format_values(unanswered)} counts as missing.")
        # `remove_categories` would sort value labels alphabetically.
        return inputs.assign(**{name: values.mask(values.isin(unanswered))})
    return inputs


def encode_class_outcome(
    values: pd.Series, name: str, config: StudyConfig, has_codes: bool
) -> ClassOutcome | None:
    """Code an ordinal or multinomial outcome.

    Parameters
    ----------
    values : Series
        The outcome in the usable rows.
    name : str
        The formula's left side.
    config : StudyConfig
    has_codes : bool
        Whether the categories are value labels, in the order of their numeric codes.

    Returns
    -------
    ClassOutcome or None
        None if the outcome has another family, or is constant.
    """
    family = choose_class_family(values, config)
    if config.classes is not None and not (family and (config.family or family.is_ordered)):
        raise InputError(
            f"--classes needs --family ordinal, with the classes of {name!r} from lowest to "
            "highest, or --family multinomial, with the reference class first."
        )
    if family is None or values.nunique() < 2:
        return None
    codes, labels = encode_levels(values)
    if config.family is None and not family.is_ordered:
        _require_plausible_classes(name, labels, np.bincount(codes))
    check_class_count(labels, family, name)
    if config.positive is not None:
        raise InputError(
            f"--positive is {config.positive!r}, but {name!r} has {len(labels)} classes, such as "
            f"{labels[0]!r}. Leave it out, or write the outcome as "
            f"I({name} == {config.positive!r}) to model one class against the others."
        )
    has_order = has_codes or getattr(values.dtype, "ordered", False)
    ordered = _order_labels(name, labels, _parse_class_list(config, labels), family, has_order)
    ranks = pd.Series(pd.Index(ordered).get_indexer(labels)[codes], values.index, dtype=float)
    notes = [_describe_classes(name, ordered, family, config, has_codes)]
    return ClassOutcome(ranks, family.name, notes, ordered)


def list_rare_class_warnings(y: FloatArray, labels: list[str]) -> list[str]:
    """Return a warning if any of the class `labels` has few rows among the codes `y`."""
    if not labels:
        return []
    counts = np.bincount(y.astype(np.intp), minlength=len(labels))
    rare = [f"{x} ({n})" for x, n in zip(labels, counts, strict=True) if n < MIN_CLASS_ROWS]
    warning = (
        f"These classes have fewer than {MIN_CLASS_ROWS} rows, so their probabilities are poorly "
        f"estimated: {format_names(rare)}. Consider merging them with other classes."
    )
    return [warning] if rare else []


def _parse_class_list(config: StudyConfig, labels: list[str]) -> list[str]:
    """Return `config.classes`, spelled as in `labels` where only the letter case differs."""
    items = config.classes
    items = [items] if isinstance(items, str) else list(() if items is None else items)
    if len(items) == 1 and items[0] not in labels:
        items = as_list(items[0])
    spellings = {label.casefold().strip(): label for label in labels}
    texts = map(format_level, items)
    return [text if text in labels else spellings.get(text.casefold(), text) for text in texts]


def _order_labels(
    name: str, labels: list[str], listed: list[str], family: Family, has_order: bool
) -> list[str]:
    """Return `labels` in the order of `listed`, else in their own or their numbers' order."""
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    if not has_order and numbers.notna().all():
        labels, has_order = [labels[index] for index in np.argsort(numbers)], True
    if repeated := [label for label in listed if listed.count(label) > 1]:
        raise InputError(f"--classes lists {repeated[0]!r} twice. List each class once.")
    unlisted = [label for label in labels if label not in listed]
    if family.is_ordered and not listed and not has_order:
        raise InputError(
            f"The order of the classes of {name!r} is unknown: {_format_labels(labels, ', ')}. "
            'List them from lowest to highest, as in --classes "low,middle,high", or use '
            "--family multinomial."
        )
    if family.is_ordered and listed and unlisted:
        raise InputError(
            f"{name!r} holds {unlisted[0]!r}, which --classes does not list. Add it at its rank, "
            "or declare it with --missing. If labels contain commas, give --classes once per class."
        )
    if not family.is_ordered and listed and listed[0] not in labels:
        raise InputError(
            f"No row of {name!r} has the reference class {listed[0]!r}. Start --classes with one "
            f"of {_format_labels(labels, ', ')}."
        )
    return [label for label in listed if label in labels] + unlisted


def _require_plausible_classes(name: str, labels: list[str], counts: FloatArray) -> None:
    """Raise `InputError` for ids, and for numbers or two labels with stray values."""
    is_number = pd.to_numeric(pd.Series(labels), errors="coerce").notna().to_numpy()
    override = "If these really are classes, add --family multinomial."
    if len(labels) > MAX_UNORDERED_CLASSES or np.median(counts) == 1:
        override *= len(labels) <= MAX_UNORDERED_CLASSES
        raise InputError(
            f"The outcome {name!r} holds {len(labels):,} categories in {counts.sum():,} rows, such "
            f"as {labels[0]!r}, which is too many for a multinomial model. Choose a number column, "
            f"merge the categories, or model one of them with I({name} == {labels[0]!r}). "
            f"{override}".strip()
        )
    if 0.5 <= is_number.mean() < 1:
        raise InputError(
            f"The outcome {name!r} mixes numbers with text such as {labels[is_number.argmin()]!r}. "
            f"Correct that value, or declare it with --missing. {override}"
        )
    if (counts >= MIN_CLASS_ROWS).sum() == 2:
        rarest = counts.argmin()
        raise InputError(
            f"The outcome {name!r} has two common values, but also {labels[rarest]!r} in "
            f"{counts[rarest]} of its rows. Correct that value, or declare it with --missing. "
            f"{override}"
        )


def _describe_classes(
    name: str, labels: list[str], family: Family, config: StudyConfig, has_codes: bool
) -> str:
    if family.is_ordered:
        return f"The classes of {name} are ordered as {_format_labels(labels, ' < ')}."
    note = f"{name} has {len(labels)} unordered classes, and {labels[0]} is the reference."
    if config.family is not None:
        return note
    if has_codes:
        return f"{note} If their codes are a scale, use --family ordinal."
    return f"{note} If they have an order, use --family ordinal and list them in --classes."


def _format_labels(labels: list[str], separator: str) -> str:
    is_long = len(labels) > MAX_NAMED_CLASSES
    return separator.join([*labels[:3], "...", *labels[-3:]] if is_long else labels)
