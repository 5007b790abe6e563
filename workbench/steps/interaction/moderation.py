"""The arrays of an interaction, and the role that each term of the formula has in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cv_schemes.dependence.kernels import CovarianceKernel
from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.formula import Centring, Design, Factor, Formula, Term, is_categorical, quote_name
from model_zoo.formula.levels import Levels, encode_levels
from model_zoo.linear.groups import Groups
from workbench.inference.declared import build_kernels
from workbench.inference.formula_fit import DesignColumns, build_random_effect_kernels
from workbench.inference.regression import Regression
from workbench.inference.whitening import Whitening
from workbench.reading import as_id
from workbench.study import Study


@dataclass(frozen=True)
class Moderation:
    """The arrays of an interaction, with one entry per row.

    Attributes
    ----------
    y, d, x, w : ndarray
        The outcome, the treatment less its minimum, the moderator, and the weights.
    controls : ndarray
        The control columns, centred, without an intercept.
    names : list of str
        The treatment's, the moderator's, and then each control column's.
    independent_indices : ndarray
        The control columns that are not built on the moderator.
    treatment_columns : ndarray or None
        The formula's further terms in the treatment, less their average slope in it.
    raw_controls : ndarray or None
        If `fully_moderated`, `controls` without their centring.
    """

    y: FloatArray
    d: FloatArray
    x: FloatArray
    controls: FloatArray
    w: FloatArray
    names: list[str]
    independent_indices: IndexArray
    absorbed: Sequence[IndexArray] = ()
    kernels: Sequence[CovarianceKernel] = ()
    fully_moderated: bool = False
    treatment_columns: FloatArray | None = None
    raw_controls: FloatArray | None = None

    @property
    def is_binary(self) -> bool:
        """Whether the treatment has two values."""
        return len(pd.unique(self.d)) == 2

    @property
    def is_independent(self) -> bool:
        """Whether the rows have no declared dependence, absorbed effects or unequal weights."""
        return not (self.kernels or self.absorbed or np.ptp(self.w))

    def build_covariates(self, basis: FloatArray | None = None) -> FloatArray:
        """Return the controls and, if fully moderated, their products with `basis` (default: X)."""
        parts = [part for part in (self.controls, self.treatment_columns) if part is not None]
        if self.fully_moderated:
            factors = [self.x - self.x.mean()] if basis is None else basis.T
            parts += [self.controls * factor[:, None] for factor in factors]
        return np.hstack(parts)

    def fit_regression(self, *columns: FloatArray, classic: bool = False) -> Regression:
        """Regress the outcome on `columns`. `classic` selects HC1 for independent rows."""
        whitening, matrix = Whitening(self.w, self.absorbed), _stack_columns(columns)
        del columns  # Frees the caller's temporary blocks before the fit.
        return Regression(matrix, self.y, whitening, self.kernels, classic=classic, overwrite=True)

    def stack_variables(self) -> FloatArray:
        """Return the columns D, X, and the controls that are not built on X."""
        return np.column_stack([self.d, self.x, self.controls[:, self.independent_indices]])

    def build_linear_matrix(self) -> FloatArray:
        """Return the linear interaction's columns: 1, X, D and D X, with X centred."""
        x = self.x - self.x.mean()
        return np.column_stack([np.ones(len(x)), x, self.d, self.d * x])


def _stack_columns(blocks: Sequence[FloatArray]) -> FloatArray:
    """Return the `blocks` side by side in row-major order, which `Regression` can overwrite."""
    width = sum(block.shape[1] for block in blocks)
    return np.concatenate(blocks, axis=1, out=np.empty((len(blocks[0]), width)))


def read_moderation(
    study: Study, treatment: str, moderator: str, absorb: Sequence[str], fully_moderated: bool
) -> tuple[Moderation, list[str]]:
    """Build the arrays of an interaction from the study's formula.

    Parameters
    ----------
    study : Study
    treatment, moderator, absorb, fully_moderated
        As for `interaction`.

    Returns
    -------
    data : Moderation
    notes : list of str
        How the formula was read.
    """
    X, formula = study.X, study.formula
    for name in (treatment, moderator):
        if name in study.table and name not in study.variables:
            raise InputError(
                f"{name!r} is not a predictor in the formula. Add the term "
                f"{quote_name(treatment)} * {quote_name(moderator)}."
            )
    require_names([treatment, moderator], study.variables, "predictor in the formula named")
    if treatment == moderator:
        raise InputError(f"{treatment!r} is both treatment and moderator. Name two columns.")
    notes: list[str] = []
    treated = _select_factor(formula, treatment, moderator)
    moderating = _select_factor(formula, moderator, treatment, numeric_in=X)
    d, x = _encode_treatment(treated, X, notes), _read_moderator(moderating.evaluate_series(X))
    names = [str(factor.evaluate_series(X).name) for factor in (treated, moderating)]
    if names[1] != moderator:
        notes.append(f"The moderator is {names[1]}. Bins and the bandwidth are in its units.")
    others, treatment_columns = [], []
    for term in formula.terms:
        if set(term.factors) <= {treated, moderating}:
            continue
        if treatment not in term.columns:
            others.append(term)
        elif (values := _build_term_columns(study, term, treated, moderator, d, x)) is not None:
            treatment_columns.append(values)
        else:
            notes.append(f"{term} was left out: the estimators model the effect of {names[0]}.")
    # The moderator's own term comes first, so that its powers and products can be centred.
    controlled = Formula.from_terms([moderating, *others]).absorb(*formula.absorbed)
    design = Design.learn(controlled, X, study.w)
    columns = DesignColumns.from_design(design, X)
    controls = columns.build_matrix(X)[:, 2:]
    has_moderator = columns.flag_columns(lambda block: moderator in block.term.columns)[2:]
    data = Moderation(
        y=_read_outcome(study, notes),
        d=d - d.min(),
        x=x,
        controls=controls,
        w=study.w,
        names=[*names, *(columns.design.names[j] for j in columns.design_indices[2:])],
        independent_indices=np.flatnonzero(~has_moderator & ~_flag_functions_of(controls, x)),
        absorbed=[
            *columns.encode_absorbed(X),
            *(_encode_fixed_effect(study, name) for name in absorb),
        ],
        fully_moderated=fully_moderated,
        raw_controls=columns.build_raw_matrix(X)[:, 2:] if fully_moderated else None,
        treatment_columns=np.hstack(treatment_columns) if treatment_columns else None,
    )
    linear = data.fit_regression(data.build_linear_matrix(), data.build_covariates())
    if formula.random:
        notes.append("Random effects were not fitted. Errors are clustered by their groups.")
    clusters = build_random_effect_kernels(formula, X)
    kernels = build_kernels(study, linear.residuals, clusters)
    return replace(data, kernels=kernels), notes


def standardise_columns(values: FloatArray, w: FloatArray) -> FloatArray:
    """Scale each column to the weighted mean 0 and variance 1.

    Parameters
    ----------
    values : ndarray of shape (rows,) or (rows, columns)
    w : ndarray
        The row weights.

    Returns
    -------
    ndarray
        0 in a constant column.
    """
    centred = (values - np.average(values, axis=0, weights=w)) * (np.ptp(values, axis=0) > 0)
    deviation = np.sqrt(np.average(centred**2, axis=0, weights=w))
    return centred / np.where(deviation > 0, deviation, 1)


def remove_slope(curve: FloatArray, d: FloatArray, w: FloatArray) -> FloatArray:
    """Subtract from each column its least-squares slope in the treatment.

    Parameters
    ----------
    curve : ndarray of shape (rows, columns)
    d, w : ndarray
        The treatment and the row weights.

    Returns
    -------
    ndarray
    """
    centred = d - np.average(d, weights=w)
    return curve - np.outer(centred, (w * centred) @ curve / (w @ centred**2))


def subsample_rows(
    row_count: int, splits: Sequence[Split], max_row_count: int
) -> tuple[IndexArray, list[Split]]:
    """Draw a fixed random sample of the rows, for tuning.

    Parameters
    ----------
    row_count, max_row_count : int
        The sizes of the table and, at most, of the sample.
    splits : sequence of (train, test)

    Returns
    -------
    rows : ndarray
        The sampled row indices, ascending.
    splits : list of (train, test)
        As indices into `rows`, without splits that have an empty side.

    Examples
    --------
    >>> rows, [(train, test)] = subsample_rows(1000, [(np.arange(500), np.arange(500, 1000))], 10)
    >>> len(rows), len(train) + len(test)
    (10, 10)
    """
    if row_count <= max_row_count:
        return np.arange(row_count), list(splits)
    rows = np.sort(np.random.default_rng(0).choice(row_count, max_row_count, replace=False))
    new_indices = np.full(row_count, -1)
    new_indices[rows] = np.arange(max_row_count)
    mapped = [(new_indices[train], new_indices[test]) for train, test in splits]
    sides = [(train[train >= 0], test[test >= 0]) for train, test in mapped]
    return rows, [(train, test) for train, test in sides if len(train) and len(test)]


def _encode_treatment(factor: Factor, X: pd.DataFrame, notes: list[str]) -> FloatArray:
    values = factor.evaluate_series(X)
    count = values.nunique()
    if count < 2 or (count > 2 and factor.is_categorical(X)):
        raise InputError(
            f"The treatment {values.name!r} has {count:,} level{'s' * (count > 1)}. It must be a "
            "number that varies, or have two levels: make a column for the contrast of interest."
        )
    if not factor.is_categorical(X):
        return values.to_numpy(dtype=float)
    codes, labels = encode_levels(values)
    reference, other = Levels.from_values(values, np.ones(len(X)), factor.options.get("ref")).labels
    notes.append(f"Effects are those of {values.name} = {other}, against {reference}.")
    return 1.0 * (codes == list(labels).index(other))


def _read_moderator(values: pd.Series) -> FloatArray:
    if is_categorical(values) or values.nunique() < 3:
        raise InputError(
            f"The moderator {values.name!r} must be a number with at least three values. For "
            "categories, write the product in the formula and read the coefficients."
        )
    return values.to_numpy(dtype=float)


def _read_outcome(study: Study, notes: list[str]) -> FloatArray:
    y, offset = np.asarray(study.y, dtype=float), study.formula.evaluate_offset(study.X)
    family = get_family(study.family)
    if study.formula.offsets and not family.link_function.can_remove_offset:
        raise InputError(
            f"Effects are estimated on the {family.mean_name}, where {study.formula.offset_text} "
            "has no meaning. Make it an ordinary term."
        )
    if not family.is_least_squares:
        is_count = family.is_discrete and not family.is_categorical and not offset.any()
        scale = "count" if is_count else family.mean_name
        notes.append(f"Effects are changes in the {scale}, estimated by least squares.")
    return family.link_function.remove_offset(y, offset)


def _encode_fixed_effect(study: Study, name: str) -> IndexArray:
    require_names([name], study.table.columns)
    ids = as_id(study.table, name)
    if missing := int(ids.isna().sum()):
        raise InputError(f"Column {name!r} is missing in {missing:,} rows. Drop them to absorb it.")
    return Groups.from_columns(ids.to_frame(name), [name])[1]


def _select_factor(
    formula: Formula, name: str, partner: str, numeric_in: pd.DataFrame | None = None
) -> Factor:
    """Return the form of the column `name`: itself, or else an expression such as its logarithm.

    A form that is multiplied by `partner` comes first. Given `numeric_in`, categories do not count.

    >>> str(_select_factor(Formula.from_terms(["d * log(x)", "I(x ** 2)"]), "x", "d"))
    'log(x)'
    """
    forms = [
        (partner not in term.columns, not factor.is_column, factor)
        for term in formula.terms
        for factor in term.factors
        if factor.columns == [name]
        and factor.function in (None, "C")
        and (numeric_in is None or not factor.is_categorical(numeric_in))
    ]
    if not forms:
        return Formula.from_columns([name]).factors[0]
    return min(forms, key=lambda form: form[:2])[2]


def _build_term_columns(
    study: Study, term: Term, treated: Factor, moderator: str, d: FloatArray, x: FloatArray
) -> FloatArray | None:
    """Return a further term in the treatment less its average slope, or None if it moderates.

    Such a term is a curve in the treatment alone, or its product with controls.
    """
    if term.columns == treated.columns:
        return remove_slope(_build_product(study, term.factors, treated), d - d.min(), study.w)
    control_factors = tuple(f for f in term.factors if treated.columns[0] not in f.columns)
    if set(term.factors) != {treated, *control_factors} or moderator in term.columns:
        return None
    values = _build_product(study, control_factors)
    if _flag_functions_of(values, x).all():
        return None
    if any(set(other.factors) == set(control_factors) for other in study.formula.terms):
        d = d - d.min()  # The controls span the difference.
    return d[:, None] * (values - np.average(values, axis=0, weights=study.w))


def _build_product(
    study: Study, factors: tuple[Factor, ...], main_effect: Factor | None = None
) -> FloatArray:
    """Return the product's columns, centred as far as an intercept and `main_effect` allow."""
    products = [(main_effect,), factors] if main_effect else [factors]
    terms = tuple(Term(":".join(map(str, product)), product) for product in products)
    design = Design.learn(Formula(None, terms, (), ()), study.X, study.w)
    return Centring(design, study.X).design.blocks[-1].to_dense(study.X)


def _flag_functions_of(columns: FloatArray, x: FloatArray) -> IndexArray:
    """Flag the columns that are functions of `x` with at most one turning point.

    Their product with the treatment is the nonlinearity under test, and so cannot be a control.

    >>> x = np.array([0.0, -2, 1, -1, 2])
    >>> _flag_functions_of(np.c_[x**2, x > 0, np.cos(3 * x)], x).tolist()
    [True, True, False]
    """
    order = np.argsort(x)
    is_tied, flags = np.diff(x[order]) == 0, []
    for column in columns.T:
        steps = np.sign(np.diff(column[order]))
        flags.append(not steps[is_tied].any() and np.count_nonzero(np.diff(steps[steps != 0])) <= 1)
    return np.array(flags, dtype=bool)
