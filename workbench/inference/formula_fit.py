"""A formula fitted to all of a study's rows, as the least-squares problem behind its estimates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from cv_schemes.dependence.kernels import CovarianceKernel, build_cluster_kernel
from cv_schemes.families import Family, get_family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.diagnostics import Diagnostic, DiagnosticKind
from model_zoo.formula import Centring, Design, Formula, Term
from model_zoo.formula.blocks import TermBlock
from model_zoo.formula.design import MAX_CELLS
from model_zoo.linalg.irls import diagnose_fit, fit_irls, get_aliased_indices
from model_zoo.linalg.matrix import ABSORB_MIN_LEVELS, ModelMatrix
from model_zoo.linear.effects import count_constant_unit_rows
from model_zoo.linear.groups import Groups
from model_zoo.mixed.estimator import Mixed
from workbench.inference.absorbed import build_absorbed_blocks, build_dummy_term, fit_absorbed
from workbench.inference.declared import build_kernels
from workbench.inference.incidental import encode_cells, find_incidental_blocks, fit_conditional
from workbench.inference.regression import Regression, compute_intervals
from workbench.inference.sandwich import count_effects
from workbench.inference.whitening import Shrinkage, Whitening
from workbench.study import Study

# One more step of the fit moves a separated coefficient by 0.7 standard errors or more.
DIVERGENCE_THRESHOLD = 0.3
# In a long table, smaller factors are absorbed too: the sandwich holds several dense copies.
MIN_ABSORBED_LEVELS, MAX_DUMMY_CELLS = 50, 20_000_000
COEFFICIENT_COLUMNS = ["term", "estimate", "se", "df", "low", "high", "p_value", "model_se"]


@dataclass(frozen=True)
class DesignColumns:
    """A design's dense columns, apart from absorbed factors and those with hundreds of levels.

    Attributes
    ----------
    design : Design
        Centred, so that no column loses precision to a distant origin.
    blocks, absorbed : list of TermBlock
        The terms that have columns, after the intercept, and those that are absorbed.
    """

    design: Design
    blocks: list[TermBlock]
    absorbed: list[TermBlock]
    centring: Centring

    @classmethod
    def from_design(
        cls,
        design: Design,
        X: pd.DataFrame,
        absorb: bool = True,
        conditioned: Sequence[TermBlock] = (),
    ) -> DesignColumns:
        """Centre a design and choose the factors to absorb.

        Parameters
        ----------
        design : Design
        X : DataFrame
        absorb : bool
            Whether to absorb large factors.
        conditioned : sequence of TermBlock
            Factors to absorb whatever their size.

        Returns
        -------
        DesignColumns
        """
        effects = build_absorbed_blocks(design.formula, X)
        centring = Centring(design, X, [encode_cells(block, X) for block in effects])
        design, row_count = centring.design, len(X)
        min_width = np.clip(MAX_DUMMY_CELLS / row_count, MIN_ABSORBED_LEVELS, ABSORB_MIN_LEVELS)
        large = [b for b in design.blocks if absorb and b.is_factor and b.width >= min_width]
        absorbed = {block.term: block for block in (*conditioned, *effects, *large)}
        blocks = [b for b in design.blocks if b.width and b.term not in absorbed]
        if row_count * sum(block.width for block in blocks) > MAX_CELLS:
            raise design.make_width_error(f"With {len(X):,} rows that is past {MAX_CELLS:,} cells")
        return cls(design, blocks, list(absorbed.values()), centring)

    @property
    def design_indices(self) -> IndexArray:
        """Each column's index in the design."""
        return np.r_[(0, *(self.design.slices[block.term.text] for block in self.blocks))]

    @property
    def reference_counts(self) -> IndexArray:
        """Each column's `TermBlock.reference_counts`: positive if it belongs to a `ref=` level."""
        return np.concatenate([[0], *(block.reference_counts for block in self.blocks)])

    @property
    def admission_order(self) -> IndexArray:
        """The column indices, ordered as in `ModelMatrix.order`, which decides the aliased ones."""
        widths = [1, *(block.width for block in self.blocks)]
        level_counts = np.repeat([0, *(b.width * b.is_factor for b in self.blocks)], widths)
        return np.lexsort((-level_counts, self.reference_counts))

    def flag_columns(self, predicate: Callable[[TermBlock], bool]) -> IndexArray:
        """Return a mask of the columns whose block satisfies `predicate`, never the intercept."""
        widths = [1, *(block.width for block in self.blocks)]
        return np.repeat([False, *map(predicate, self.blocks)], widths)

    def build_matrix(self, X: pd.DataFrame) -> FloatArray:
        """Return the columns for the rows of `X`."""
        return np.hstack([np.ones((len(X), 1)), *(block.to_dense(X) for block in self.blocks)])

    def build_raw_matrix(self, X: pd.DataFrame) -> FloatArray:
        """Return `build_matrix(X)` without the centring."""
        terms = {block.term for block in self.blocks}
        blocks = [b for b in replace(self.design, origins={}).blocks if b.term in terms]
        return replace(self, blocks=blocks).build_matrix(X)

    def encode_absorbed(self, X: pd.DataFrame) -> list[IndexArray]:
        """Return, per absorbed factor, the level of each row of `X`."""
        return [encode_cells(block, X) for block in self.absorbed]


@dataclass(frozen=True)
class FormulaFit:
    """A fitted formula. `coef`, `matrix` and contrasts have one entry for each of `columns`.

    Attributes
    ----------
    link : ndarray
        Each row's linear predictor, with its offset and its group's effects.
    regression : Regression
        The last IRLS step. It takes the columns in `order`: the aliased ones last.
    is_incidental : ndarray of bool
        Whether each column belongs to a factor with many levels and few rows in each.
    mixed : Mixed or None
        The fitted model, if it has random effects.
    conditioned : list of TermBlock
        In a conditional logit the strata, and then any further incidental factors.
    raw_map : ndarray
        Row j is the contrast of `coef` that gives the formula's own, uncentred coefficient j.
    dummy_terms : tuple of Term
        The absorbed factors that were fitted as dummies. They are not listed.
    """

    columns: DesignColumns
    family: Family
    matrix: FloatArray
    y: FloatArray
    coef: FloatArray
    link: FloatArray
    regression: Regression
    order: IndexArray
    is_incidental: IndexArray
    diagnostics: list[Diagnostic]
    mixed: Mixed | None
    conditioned: list[TermBlock]
    raw_map: FloatArray
    dummy_terms: tuple[Term, ...] = ()
    max_step: ClassVar[float] = DIVERGENCE_THRESHOLD

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [self.columns.design.names[index] for index in self.columns.design_indices]

    @property
    def active_indices(self) -> IndexArray:
        """The indices of the columns that are not aliased."""
        return np.sort(self.order[self.regression.active_indices])

    @property
    def strata(self) -> str | None:
        """The term that a conditional logit conditions on."""
        return str(self.conditioned[0].term) if self.conditioned else None

    @property
    def column_indices(self) -> IndexArray:
        """The index of each coefficient's column in `matrix`."""
        return np.arange(len(self.coef))

    @property
    def link_count(self) -> int:
        """The number of linear predictors. Each has its own coefficient for every column."""
        return 1

    def describe_scale(self) -> str:
        """Return the scale of the coefficients as a clause, such as ", in log odds"."""
        return describe_scale(self.family.name)

    def flag_coefficients(self, predicate: Callable[[TermBlock], bool]) -> IndexArray:
        """Return a mask of the coefficients whose block satisfies `predicate`."""
        return self.columns.flag_columns(predicate)[self.column_indices]

    def label_coefficients(self) -> pd.DataFrame:
        """Return the `term` of each coefficient."""
        return pd.DataFrame({"term": np.array(self.names)})

    def estimate_functions(self, values: FloatArray, gradients: FloatArray) -> pd.DataFrame:
        """Compute 95% intervals for functions of the coefficients, by the delta method.

        Parameters
        ----------
        values : ndarray of shape (functions,)
        gradients : ndarray of shape (functions, columns)

        Returns
        -------
        DataFrame
            estimate, se, df, low, high, p_value. An estimate that diverges has no error.
        """
        contrasts = gradients[:, self.order]
        covariance = self.regression.compute_covariance(contrasts)
        se = covariance.se
        if any(diagnostic.kind is DiagnosticKind.SEPARATION for diagnostic in self.diagnostics):
            step = contrasts @ (self.regression.coef - self.coef[self.order])
            model_se = np.linalg.norm(self.regression.compute_directions(contrasts), axis=0)
            se = np.where(np.abs(step) > self.max_step * np.fmin(model_se, se), np.nan, se)
        return compute_intervals(values, se, covariance.df)

    def estimate_coefficients(self, contrasts: FloatArray) -> pd.DataFrame:
        """Return `estimate_functions` for the rows of `contrasts` times the coefficients."""
        return self.estimate_functions(contrasts @ self.coef, contrasts)

    def tabulate_coefficients(self, column: str | None = None) -> pd.DataFrame:
        """Tabulate the uncentred coefficients, except those of smooths and of absorbed effects.

        Parameters
        ----------
        column : str, optional
            If given, only the terms in this variable are listed.

        Returns
        -------
        DataFrame
            With the `COEFFICIENT_COLUMNS`. An aliased column has only its name, and is omitted
            if it belongs to a `ref=` level.
        """
        flag_columns = self.flag_coefficients
        is_hidden = flag_columns(lambda block: any(f.is_smooth for f in block.term.factors))
        is_hidden |= flag_columns(lambda block: block.term in self.dummy_terms)
        is_aliased = ~np.isin(np.arange(len(self.coef)), self.active_indices)
        is_hidden |= is_aliased & (self.columns.reference_counts > 0)[self.column_indices]
        is_hidden[0] = bool(self.columns.absorbed or self.dummy_terms)
        if column is not None:
            is_hidden |= ~flag_columns(lambda block: column in block.term.columns)
        labels = self.label_coefficients()
        table = labels[~is_hidden]
        if len(estimable := np.intersect1d(table.index, self.active_indices)):
            contrasts = self.raw_map[estimable]
            estimates = self.estimate_coefficients(contrasts)
            estimates["model_se"] = self._compute_model_errors(contrasts)
            table = table.join(estimates.set_axis(estimable))
        return table.reindex(columns=[*labels, *COEFFICIENT_COLUMNS[1:]]).reset_index(drop=True)

    def _compute_model_errors(self, contrasts: FloatArray) -> FloatArray:
        """Return the model-based standard errors: NaN under sampling weights."""
        if np.ptp(self.regression.whitening.sampling_weights) > 0:
            return np.full(len(contrasts), np.nan)
        directions = self.regression.compute_directions(contrasts[:, self.order])
        return np.sqrt(self._estimate_dispersion()) * np.linalg.norm(directions, axis=0)

    def _estimate_dispersion(self) -> float:
        """Return Pearson's estimate, or a mixed model's own. NaN without degrees of freedom."""
        effect_count = count_effects(self.regression.whitening.absorbed)
        if (residual_df := len(self.link) - len(self.active_indices) - effect_count) <= 0:
            return np.nan
        if self.mixed and not self.family.is_least_squares:
            return self.mixed.dispersion_
        square_sum = np.sum(self.regression.residuals**2)
        return square_sum / residual_df if self.family.has_dispersion else 1

    def estimate_family_parameters(self) -> dict[str, float]:
        """Return the family's shape, and its dispersion if estimated, except a Gaussian one."""
        family, parameters = self.family, dict(self.family.shape_parameters)
        is_estimated = family.known_dispersion is None if self.mixed else family.has_dispersion
        if is_estimated and not family.is_least_squares:
            parameters["dispersion"] = family.convert_dispersion(float(self._estimate_dispersion()))
        return parameters


def fit_formula(study: Study, formula: Formula, focus: str | None = None) -> FormulaFit:
    """Fit a formula to all of a study's rows.

    Parameters
    ----------
    study : Study
    formula : Formula
        Smooths are fitted without their penalty, which would bias the other coefficients.
    focus : str, optional
        A term that is never conditioned out, or a column whose terms never are.

    Returns
    -------
    FormulaFit
    """
    if get_family(study.family).is_multiclass:
        from workbench.inference.class_formula_fit import fit_class_formula  # It imports this.

        return fit_class_formula(study, formula, focus)
    dummies = _list_dummy_factors(study, formula, focus)
    terms = tuple(map(build_dummy_term, dummies))
    if dummies:
        kept = (columns for columns in formula.absorbed if columns not in dummies)
        parts = (*terms, *formula.terms, *formula.offsets, *formula.random)
        formula = Formula.from_terms(parts).absorb(*kept)
    fit = _fit_terms(study, formula, focus, build_random_effect_kernels(formula, study.X))
    is_incidental = fit.is_incidental | fit.columns.flag_columns(lambda block: block.term in terms)
    return replace(fit, dummy_terms=terms, is_incidental=is_incidental)


def _list_dummy_factors(study: Study, formula: Formula, focus: str | None) -> list[tuple[str, ...]]:
    """Return the absorbed factors that need dummies.

    A mixed model absorbs no factor, and a conditional logit only those with few rows per level.
    """
    if formula.random or not formula.absorbed:
        return list(formula.absorbed)
    design = Design.learn(formula, study.X, study.w)
    names = [b.term.text for b in find_incidental_blocks(design, study.X, study.family, focus)]
    pairs = zip(formula.absorbed_names, formula.absorbed, strict=True)
    return [columns for name, columns in pairs if names and name not in names]


def describe_scale(family: str) -> str:
    """Describe the scale of coefficients.

    Parameters
    ----------
    family : str

    Returns
    -------
    str
        A clause such as ", in log odds". Empty for the outcome's own scale.
    """
    description = get_family(family).link_function.scale_description
    return f", {description}" if description else ""


def build_random_effect_kernels(formula: Formula, X: pd.DataFrame) -> list[CovarianceKernel]:
    """Cluster the rows by the groups of each random term, whatever else is declared.

    Parameters
    ----------
    formula : Formula
    X : DataFrame

    Returns
    -------
    list of CovarianceKernel
    """
    return [
        build_cluster_kernel(Groups.from_columns(X, effect.group)[1], ", ".join(effect.group))
        for effect in formula.random
    ]


def _fit_absorbed_intercepts(
    study: Study, formula: Formula, focus: str | None, clusters: list[CovarianceKernel]
) -> FormulaFit | None:
    """Fit the conditional logit with the random intercepts of `formula` as absorbed factors.

    Returns None if `formula` has random slopes, or if a coefficient would become unidentified.
    """
    if any(effect.slope_terms or focus in effect.group for effect in formula.random):
        return None
    factors = [build_dummy_term(effect.group).text for effect in formula.random]
    fixed = formula.remove_random_effects()
    extended = fixed.add_terms(*factors)
    added = [term for term in extended.terms if term not in fixed.terms]
    fit = _fit_terms(study, extended, focus, clusters, added)
    rank = len(fit.active_indices)
    if not fit.conditioned or rank < len(_fit_terms(study, fixed, focus, clusters).active_indices):
        return None
    message = (
        f"A mixed logit cannot condition on a factor, so for coefficients and effects the random "
        f"intercepts were fitted as the fixed effects {' + '.join(factors)}."
    )
    fit.diagnostics.append(Diagnostic(DiagnosticKind.FALLBACK, message))
    return fit


def _fit_terms(
    study: Study,
    formula: Formula,
    focus: str | None,
    clusters: list[CovarianceKernel],
    absorbed_terms: Sequence[Term] = (),
) -> FormulaFit:
    """`fit_formula`, with further `clusters`. A conditional logit absorbs `absorbed_terms`."""
    X, y, w = study.X, np.asarray(study.y, dtype=float), study.w
    offset, sampling = formula.evaluate_offset(X), study.sampling_weights
    family = get_family(study.model_family).initialize(y, w, offset)
    model = Mixed(formula.rhs, family=study.model_family, penalise=False)
    mixed = model if formula.random and model.fit(X, y, w).predictor_.terms else None
    design = model.design_ if formula.random else Design.learn(formula, X, w)
    conditioned = find_incidental_blocks(design, X, study.family, focus)
    if conditioned and count_constant_unit_rows(y, family, [encode_cells(conditioned[0], X)]).all():
        conditioned = []
    if conditioned and mixed and (fit := _fit_absorbed_intercepts(study, formula, focus, clusters)):
        return fit
    if formula.absorbed or (conditioned and not mixed):
        remaining = set(absorbed_terms) - {block.term for block in conditioned}
        if conditioned:
            conditioned += [block for block in design.blocks if block.term in remaining]
        columns = DesignColumns.from_design(design, X, conditioned=conditioned)
        factors, indices = columns.encode_absorbed(X), columns.design_indices
        arrays = columns.build_matrix(X), factors, columns.admission_order, y, w, offset
        within = fit_conditional(*arrays) if conditioned else fit_absorbed(*arrays, family)
        coef = np.zeros(design.width)
        coef[indices], link, aliased = within.glm.coef, within.link, indices[within.aliased]
        diagnostics = within.diagnose_fit(
            " + ".join(block.term.text for block in conditioned[:1] or columns.absorbed),
            [design.names[j] for j in np.setdiff1d(aliased, indices[columns.reference_counts > 0])],
            bool(conditioned),
        )
        target, weights, family = link + within.residuals, within.weights, within.glm.family
        whitening = Whitening(weights, factors, sampling, expand=not conditioned)
    elif formula.random:
        columns = DesignColumns.from_design(design, X, absorb=False)
        coef, link = model.predictor_.fixed.coef, model.predictor_.compute_link_moments(X)[0]
        aliased, diagnostics, family = model.aliased_, list(model.diagnostics_), model.family_
        target, weights = family.compute_working_response(y, w, link)
        if conditioned:
            message = (
                f"{conditioned[0].term} has few rows per level, which inflates a logit's "
                "coefficients, and a mixed model with random slopes or group-level predictors "
                "cannot condition on it. Make it a random effect."
            )
            diagnostics.append(Diagnostic(DiagnosticKind.BIAS, message))
            conditioned = []
        whitening = (
            Shrinkage(model, X, weights, sampling) if mixed else Whitening(weights, (), sampling)
        )
    else:
        columns = DesignColumns.from_design(design, X)
        model_matrix = ModelMatrix.from_design(columns.design, X)
        glm = fit_irls(model_matrix, y, w, family, offset, estimate_shape=True)
        family = glm.family
        coef, link = model_matrix.to_design_coefficients(glm.coef, glm.link - offset), glm.link
        aliased = get_aliased_indices(model_matrix, glm)
        diagnostics = diagnose_fit(columns.design, model_matrix, glm)
        target, weights = family.compute_working_response(y, w, link)
        whitening = Whitening(weights, columns.encode_absorbed(X), sampling)
    matrix, indices = columns.build_matrix(X), columns.design_indices
    is_aliased = np.isin(indices, aliased)
    is_aliased[0] = bool(columns.absorbed)
    order, rank = np.argsort(is_aliased, kind="stable"), int((~is_aliased).sum())
    kernels = build_kernels(study, (target - link) * np.sqrt(weights), clusters)
    return FormulaFit(
        columns=columns,
        family=family,
        matrix=matrix,
        y=y,
        coef=coef[indices],
        link=link,
        regression=Regression(matrix[:, order], target - offset, whitening, kernels, rank=rank),
        order=order,
        is_incidental=columns.flag_columns(lambda block: _has_small_levels(block, X)),
        diagnostics=diagnostics,
        mixed=mixed,
        conditioned=conditioned,
        raw_map=columns.centring.build_coefficient_map(aliased)[indices][:, indices].toarray(),
    )


def _has_small_levels(block: TermBlock, X: pd.DataFrame) -> bool:
    """Return whether there are over ten levels, and under ten times as many rows in each."""
    is_wide = block.width >= 10 and 10 * block.width**2 > len(X)
    return is_wide and any(factor.is_categorical(X) for factor in block.term.factors)
