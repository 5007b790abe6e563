"""The rows and the notes of a regression table."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from cv_schemes.scoring import METRIC_LABELS
from cv_schemes.splitters.base import check_count
from model_zoo.formula import Term
from workbench.inference.class_formula_fit import describe_class_scale, name_thresholds
from workbench.report.journal.labels import (
    format_columns,
    format_factor,
    format_parts,
    label_level,
    split_column_names,
)
from workbench.report.journal.models import ModelSummary, load_models
from workbench.report.journal.record import Cell, RegressionTable
from workbench.report.tables import MISSING_CELL, format_cell
from workbench.results.base import Result

MAX_MODEL_COUNT = 12
# A factor with more coefficients counts as fixed effects, unless it is of interest.
MAX_LISTED_LEVELS = 10
MAX_DECIMALS = 6
# Below this, a variance is on its boundary of 0, and its digits are the optimiser's tolerance.
MIN_ICC = 1e-8
STAR_LEVELS = (0.05, 0.01, 0.001)
INTERCEPT = "Intercept"
SELECTION_NOTE = (
    "The formula was selected on these data, and its standard errors ignore the selection."
)

THRESHOLD_NOTE = "A threshold a|b is the log odds of class a or lower when all terms are 0."
MISSING_ERROR_NOTE = (
    "An estimate marked n/a is infinite under separation or rests on a single unit: do not "
    "interpret its size."
)
DISPROPORTION_NOTE = "A score test rejects proportional odds at the 5% level."

type Source = Result | str | Path


class _ThresholdKey(NamedTuple):
    """The key of the row of an ordinal model's threshold."""

    name: str


def regression_table(
    results: Source | Iterable[Source], *, refit: bool = False, **options: Any
) -> RegressionTable:
    """Set models side by side, as a journal prints them.

    Parameters
    ----------
    results : list
        Results of `run` or `coefficients`, or the directories that they were saved to.
    refit : bool
        Follow each model with its refit, where `run` found one.
    **options
        `names`, `labels`, `title`, `stars`, `odds_ratios`, `intervals`, `digits` and `all_levels`,
        as for `build_table`.

    Returns
    -------
    RegressionTable
        Its `save` writes Word, LaTeX, HTML or Markdown.

    Examples
    --------
    >>> import workbench as wb
    >>> rows = pd.DataFrame({"x": np.arange(60) % 7})
    >>> rows["y"] = 2 * rows["x"] + np.sin(np.arange(60))
    >>> result = wb.coefficients(wb.Study(rows, "y ~ x"))
    >>> regression_table([result], labels={"x": "Dose"}, stars=True).estimates[0]
    [Cell(text='Dose', stars=''), Cell(text='2.014', stars='***')]
    """
    is_single = isinstance(results, str) or not isinstance(results, Iterable)
    sources: Any = [results] if is_single else results
    return build_table([m for source in sources for m in load_models(source, refit)], **options)


def build_table(
    models: Sequence[ModelSummary],
    *,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    title: str = "",
    stars: bool | Sequence[float] = False,
    odds_ratios: bool = False,
    intervals: bool = False,
    digits: int = 3,
    all_levels: bool = False,
) -> RegressionTable:
    """Format models as a regression table.

    Parameters
    ----------
    models : list of ModelSummary
    names : list of str, optional
        One heading per model; by default (1), (2) and so on.
    labels : dict of str to str, optional
        Labels by column name, in place of those from the data file.
    title : str
    stars : bool or list of float
        The p-values below which an estimate gains a star. True means 0.05, 0.01 and 0.001.
    odds_ratios : bool
        Exponentiate the coefficients of models with a logit or log link.
    intervals : bool
        Give 95% intervals in place of standard errors.
    digits : int
        Decimals. A cell gets more if its standard error would have under two significant digits.
    all_levels : bool
        List the coefficients of a factor with many levels, in place of one row of fixed effects.

    Returns
    -------
    RegressionTable
    """
    if not 0 < len(models) <= MAX_MODEL_COUNT:
        raise InputError(f"A table takes 1 to {MAX_MODEL_COUNT} models, not {len(models)}.")
    names = [f"({index + 1})" for index in range(len(models))] if names is None else names
    if isinstance(names, str) or len(names) != len(models):
        raise InputError(f"names is {names!r}. Give one name to each of {len(models)} models.")
    check_count("digits", digits, 0, MAX_DECIMALS)
    levels = sorted(STAR_LEVELS if stars is True else stars or (), reverse=True)
    if not all(0 < level < 1 for level in levels):
        raise InputError(f"The star levels are {levels}. Give p-values, such as 0.1,0.05,0.01.")
    is_ratio = [odds_ratios and bool(model.family.link_function.ratio_name) for model in models]
    if odds_ratios and not any(is_ratio):
        raise InputError("Odds ratios need a binary or count model, and there is none. Omit them.")
    all_labels = _merge_labels(models, labels or {})
    model_notes = _list_notes(models, names, is_ratio)
    columns = [
        (part, f"{name} {label}".strip(), has_ratios)
        for model, name, has_ratios in zip(models, names, is_ratio, strict=True)
        for label, part in model.split_classes().items()
    ]
    models, names, is_ratio = (list(items) for items in zip(*columns, strict=True))

    estimates: dict[Any, tuple[str, dict[int, tuple[Cell, Cell]]]] = {}
    structure = defaultdict[str, dict[int, str]](dict)
    for index, model in enumerate(models):
        rows, unlisted = _split_terms(model, all_labels, all_levels)
        for key, label, row in rows:
            # A threshold is no ratio, and 0 is no hypothesis for it.
            is_slope = not isinstance(key, _ThresholdKey)
            cell_levels = levels if is_slope else []
            cells = _format_estimate(
                row, is_ratio[index] and is_slope, intervals, digits, cell_levels
            )
            estimates.setdefault(key, (label, {}))[1][index] = cells
        for label in unlisted:
            structure[label][index] = "Yes"
    indices, blank = range(len(models)), (Cell(""), Cell(""))
    body = [
        [_make_cell("" if line else label), *(cells.get(i, blank)[line] for i in indices)]
        for _, (label, cells) in sorted(estimates.items(), key=lambda item: _rank_row(item[0]))
        for line in (0, 1)
    ]
    statistics = [
        list(map(_make_cell, [label, *(cells.get(i, default) for i in indices)]))
        for part, default in ((structure, "No"), (_tabulate_statistics(models, all_labels), ""))
        for label, cells in part.items()
    ]
    outcomes = [format_factor(m.formula.response, all_labels) for m in models if m.formula.response]
    header = [list(map(_make_cell, ["", *row])) for row in (names, outcomes)]
    notes = ["95% intervals in brackets." if intervals else "Standard errors in parentheses."]
    if any(
        cells[0].text == MISSING_CELL for _, row in estimates.values() for cells in row.values()
    ):
        notes.append(f"{MISSING_CELL} marks a term that the other terms determine.")
    if levels:
        legend = ", ".join(f"{'*' * count} p < {level:g}" for count, level in enumerate(levels, 1))
        notes.append(f"{legend} (two-sided; degrees of freedom vary by estimate).")
    notes += model_notes
    return RegressionTable(
        header, body, statistics, _clean_text(" ".join(notes)), _clean_text(title)
    )


def _rank_row(key: Any) -> int:
    """Return the sort key that puts the slopes first, then the intercept, then the thresholds."""
    return 2 if isinstance(key, _ThresholdKey) else int(key == INTERCEPT)


def _merge_labels(models: Sequence[ModelSummary], overrides: Mapping[str, str]) -> dict[str, str]:
    """Return the files' labels, except ambiguous ones, updated with `overrides`."""
    formulas = [model.formula for model in models]
    columns = {
        name for formula in formulas for name in (*formula.outcome_columns, *formula.columns)
    }
    require_names(overrides, sorted(columns.union(*(m.clusters for m in models))), "column")
    pairs = {item for model in models for item in model.labels.items()}
    name_counts, label_counts = (Counter(pair[side] for pair in pairs) for side in (0, 1))
    unique = {name: text for name, text in pairs if name_counts[name] == label_counts[text] == 1}
    return unique | dict(overrides)


def _split_terms(
    model: ModelSummary, labels: Mapping[str, str], all_levels: bool
) -> tuple[list[tuple[Any, str, pd.Series]], list[str]]:
    """Return the key, label and estimates of each listed coefficient, and the unlisted terms.

    A key is equal between models whatever the order of a product's factors.
    """
    formula, table = model.formula, model.coefficients
    rows: list[tuple[Any, str, pd.Series]] = []
    fixed_effects = [format_columns(columns, labels) for columns in formula.absorbed]
    columns_by_term, others = split_column_names(table.index, formula.terms), []
    for term in formula.terms:
        matches = columns_by_term[term]
        label = format_parts(((factor, None) for factor in term.factors), labels)
        if any(factor.is_smooth for factor in term.factors):
            others.append(label)
        elif not matches or (not all_levels and _is_nuisance_factor(term, len(matches), model)):
            fixed_effects.append(label)
        else:
            for name, parts in matches.items():
                key = frozenset(format_parts([part], {}) for part in parts)
                labelled = (label_level(part, model.value_labels) for part in parts)
                rows.append((key, format_parts(labelled, labels), table.loc[name]))
    if INTERCEPT in table.index and not fixed_effects:
        rows.append((INTERCEPT, INTERCEPT, table.loc[INTERCEPT]))
    for name in name_thresholds(model.classes) if model.family.is_ordered else ():
        rows.append((_ThresholdKey(name), f"Threshold: {name}", table.loc[name]))
    for effect in formula.random:
        group = format_columns(effect.group, labels)
        others += [f"Random intercepts: {group}"] * effect.intercept
        for slope in effect.slope_terms:
            label = format_parts(((factor, None) for factor in slope.factors), labels)
            others.append(f"Random slopes of {label}: {group}")
    others += [f"Offset: {format_factor(factor, labels)}" for factor in formula.offsets]
    return rows, [*(f"Fixed effects: {label}" for label in fixed_effects), *others]


def _is_nuisance_factor(term: Term, coefficient_count: int, model: ModelSummary) -> bool:
    """Return whether `term` is one factor with many levels, and is not the focus."""
    is_focus = model.config.focus in (term.text, *term.columns)
    is_factor = len(term.factors) == 1 and term.factors[0].is_plain
    return is_factor and coefficient_count > MAX_LISTED_LEVELS and not is_focus


def _format_estimate(
    row: pd.Series, is_ratio: bool, intervals: bool, digits: int, star_levels: Sequence[float]
) -> tuple[Cell, Cell]:
    """Return the estimate's cell, and below it the standard error or the interval."""
    estimate, se, low, high = row[["estimate", "se", "low", "high"]]
    if math.isnan(estimate):
        return Cell(MISSING_CELL), Cell("")
    if is_ratio:
        with np.errstate(over="ignore"):
            estimate, low, high = np.exp([estimate, low, high])
        se *= estimate  # The delta method.
    decimals = max(digits, 1 - math.floor(math.log10(se))) if 0 < se < math.inf else digits

    def format_value(value: float) -> str:
        if value and (abs(value) >= 1e9 or (decimals > MAX_DECIMALS and abs(value) < 1e-3)):
            return f"{value:.2e}".replace("-", "\N{MINUS SIGN}")
        return f"{value:z,.{min(decimals, 2 * MAX_DECIMALS)}f}".replace("-", "\N{MINUS SIGN}")

    error = f"[{format_value(low)}, {format_value(high)}]" if intervals else f"({format_value(se)})"
    stars = "*" * sum(row["p_value"] < level for level in star_levels)
    return Cell(format_value(estimate), stars), Cell("(n/a)" if math.isnan(se) else error)


def _tabulate_statistics(
    models: Sequence[ModelSummary], labels: Mapping[str, str]
) -> dict[str, dict[int, str]]:
    """Return the cells of variance components, N, clusters and scores, by label and model."""
    rows = defaultdict[str, dict[int, str]](dict)
    for index, model in enumerate(models):
        for component in model.variance_components:
            group, term = (labels.get(component[key], component[key]) for key in ("group", "term"))
            subject = group if term in (INTERCEPT, "", None) else f"{term} in {group}"
            icc = component["icc"]
            is_zero = icc is not None and icc < MIN_ICC
            rows[f"SD: {subject}"][index] = format_cell(0.0 if is_zero else component["sd"])
            if icc is not None:
                rows[f"ICC: {group}"][index] = f"{icc:.3f}"
    for index, model in enumerate(models):
        rows["N"][index] = f"{model.row_count:,}"
        for name, count in model.clusters.items():
            rows[f"Clusters: {labels.get(name, name)}"][index] = f"{count:,}"
    for index, model in enumerate(models):
        match model.score:
            case {"metric": str(metric), "estimate": float(estimate)}:
                label = f"Held-out {METRIC_LABELS.get(metric, metric)}"
                rows[label][index] = f"{estimate:z.3f}".replace("-", "\N{MINUS SIGN}")
    return rows


def _list_notes(
    models: Sequence[ModelSummary], names: Sequence[str], is_ratio: list[bool]
) -> list[str]:
    """Return the notes that hold for all models, then the others after their models' names."""
    indices = defaultdict[str, list[int]](list)
    for index, model in enumerate(models):
        link, config = model.family.link_function, model.config
        scale = link.scale_description and f"Coefficients are {link.scale_description}."
        if is_ratio[index]:
            scale = f"Estimates are ratios of {link.ratio_name}; p-values test a ratio of 1."
        if model.classes:
            class_scale = describe_class_scale(model.family, model.classes)
            scale = f"Coefficients are {class_scale}."
            if is_ratio[index]:
                ratios = class_scale.replace("in log odds", "ratios of the odds", 1)
                scale = f"Estimates are {ratios}; p-values test a ratio of 1."
        has_missing_error = model.coefficients.dropna(subset="estimate")["se"].isna().any()
        texts = [
            scale,
            model.family.is_ordered and THRESHOLD_NOTE,
            model.is_disproportional and DISPROPORTION_NOTE,
            f"Standard errors are {model.covariance}.",
            has_missing_error and MISSING_ERROR_NOTE,
            *model.sample_notes,
            config.weights and f"Weighted by {config.weights}.",
            config.where and f"Rows with {config.where}.",
            model.score and f"Held-out scores are {model.question}.",
            model.is_selected and SELECTION_NOTE,
        ]
        for text in filter(None, texts):
            indices[str(text)].append(index)
    notes = defaultdict[tuple[int, ...], list[str]](list)
    for text, subset in indices.items():
        notes[tuple(subset)].append(text)
    common = notes.pop(tuple(range(len(models))), [])
    return common + [
        f"{', '.join(str(names[index]) for index in subset)}: {' '.join(texts)}"
        for subset, texts in notes.items()
    ]


def _make_cell(text: str) -> Cell:
    return Cell(_clean_text(text))


def _clean_text(text: str) -> str:
    """Return `text` on one line and without control characters, which XML cannot store."""
    return " ".join("".join(char if char.isprintable() else " " for char in str(text)).split())
