"""The final regression as scripts for statsmodels, R and Stata, with our coefficients."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cv_schemes.dependence.units import is_nested
from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from model_zoo.formula import parse
from model_zoo.registry import model_for
from workbench.export.python import PythonDialect
from workbench.export.r import RDialect
from workbench.export.regression import DATA_FILE_NAME, Regression
from workbench.export.stata import StataDialect
from workbench.inference.absorbed import build_dummy_term
from workbench.inference.formula_fit import FormulaFit, fit_formula
from workbench.inference.incidental import encode_cells, find_incidental_blocks

if TYPE_CHECKING:
    from workbench.study import Study

NOTE_FILE_NAME = "refit_scripts.txt"


def build_scripts(study: Study, formula: str, model: Any) -> dict[str, str]:
    """Return self-contained scripts: each embeds the typed table.

    Raises `InputError` if the complete rows of an imputed study cannot be fitted.

    Parameters
    ----------
    study : Study
    formula : str
    model : Any
        `formula` fitted to all rows of `study`.

    Returns
    -------
    dict[str, str]
        Scripts by file name, for the same programs as `build_export_files`.
    """
    if (regression := _build_regression(study, formula, model)) is None:
        return {}
    csv_text = regression.table.to_frame().to_csv(index=False, lineterminator="\n")
    return _format_scripts(regression, csv_text)


def build_export_files(study: Study, formula: str, model: Any) -> dict[str, pd.DataFrame | str]:
    """Return the typed table, and a script that reads it for each program that can fit `model`.

    Parameters
    ----------
    study : Study
    formula : str
    model : Model
        `formula` fitted to all rows of `study`.

    Returns
    -------
    dict
        Contents by file name. Empty if no program has our estimator, as for penalised smooths
        or a family without `export_names`.
        If the complete rows of an imputed study cannot be fitted, only a note with the reason.
    """
    try:
        regression = _build_regression(study, formula, model)
    except InputError as error:
        return {NOTE_FILE_NAME: f"No script was written. {error}\n"}
    if regression is None:
        return {}
    return {DATA_FILE_NAME: regression.table.to_frame(), **_format_scripts(regression, None)}


def _build_regression(study: Study, formula: str, model: Any) -> Regression | None:
    parsed = parse(formula)
    if not get_family(study.family).export_names or any(f.is_smooth for f in parsed.factors):
        return None
    is_changed = bool(study.imputed)
    if parsed.random and parsed.absorbed:  # No program absorbs a factor in a mixed model.
        dummies = map(build_dummy_term, parsed.absorbed)
        parsed, is_changed = parsed.remove_absorbed().add_terms(*dummies), True
    if is_changed:
        # Like the coefficient table: a fit to imputed values has biased coefficients.
        study = study.complete_cases
        model = study.fit(model_for(parsed.rhs, family=study.model_family))
    if parsed.random and not model.family_.has_likelihood:
        return None
    if model.family_.is_multiclass:  # It has no conditional fit.
        return Regression(study, parsed, model)
    if find_incidental_blocks(model.design_, study.X, study.family, study.focus):
        fit = fit_formula(study, parsed, study.focus)
        if fit.conditioned and parsed.random and model.predictor_.terms:
            return None  # The random intercepts were absorbed, so `model` has another design.
        if fit.conditioned:
            return Regression(study, parsed, model, fit) if _is_plain_clogit(study, fit) else None
    return Regression(study, parsed, model)


def _is_plain_clogit(study: Study, fit: FormulaFit) -> bool:
    """No program has our estimator for crossed short factors or for weighted rows."""
    strata, *others = (encode_cells(block, study.X) for block in fit.conditioned)
    has_one_factor = all(is_nested(strata, codes) for codes in others)
    return bool(has_one_factor and np.ptp(study.w) == 0 and fit.active_indices.any())


def _format_scripts(regression: Regression, csv_text: str | None) -> dict[str, str]:
    return {
        dialect.file_name: script
        for dialect in (PythonDialect(), RDialect(), StataDialect())
        if (script := dialect.format_script(regression, csv_text))
    }
