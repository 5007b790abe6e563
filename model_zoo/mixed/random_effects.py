"""The random part of a mixed model: its terms as arrays, and their variance parameters.

As in Bates, Maechler, Bolker & Walker (2015), a level's effects are a lower-triangular factor times
independent standard normals, so any value of the parameters gives a valid covariance.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cv_schemes.dependence.units import is_nested
from cv_schemes.errors import InputError
from cv_schemes.families import Family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.base import TrainingData
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.formula import Centring, Design, Formula, RandomEffect, quote_name
from model_zoo.linalg.column_blocks import build_indicator_matrix
from model_zoo.linalg.least_squares import CrossProducts, solve_least_squares
from model_zoo.linear.groups import Groups, list_declared_groups
from model_zoo.mixed.block_cholesky import BlockGram
from model_zoo.mixed.predictor import RandomTerm
from model_zoo.mixed.rotated_columns import Columns

MAX_EFFECTS_PER_GROUP = 10


@dataclass(frozen=True)
class RandomBlock:
    """One random term as arrays.

    Attributes
    ----------
    codes : ndarray of shape (rows,)
        Each row's level.
    values : ndarray of shape (rows, effects per level)
        The values that the level's effects multiply.
    """

    codes: IndexArray
    values: FloatArray

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The number of levels, and of effects per level."""
        return int(self.codes.max()) + 1, self.values.shape[1]


@dataclass(frozen=True)
class MixedFit:
    """The estimates of a mixed model, on the scale of the link.

    Attributes
    ----------
    information : ndarray
        That of the rotated coefficients, unpenalised, times the residual variance.
    effects, covariances : list of ndarray
        Per block, each level's effects and their covariance.
    residual_variance : float or None
        None unless the model was fitted by least squares.
    family : Family or None
        With the estimated shape. None if it is that of the training data.
    dispersion : float
        That of any other family, by which `information` is already divided.
    """

    coef: FloatArray
    coef_covariance: FloatArray
    information: FloatArray
    effects: list[FloatArray]
    covariances: list[FloatArray]
    residual_variance: float | None
    converged: bool
    family: Family | None = None
    dispersion: float = 1.0


class RandomDesign:
    """The sparse matrix of the random terms, and the map from `parameters` to their covariances.

    An entry of a covariance's Cholesky factor is `scale * sinh(parameter)`, where `scale` is the
    standard error of a typical level's mean. The likelihood is then close to quadratic, for small
    and large variances alike.

    Parameters
    ----------
    blocks : sequence of RandomBlock
        In descending order of their number of effects.
    weights : ndarray of shape (rows,)
    """

    def __init__(self, blocks: Sequence[RandomBlock], weights: FloatArray) -> None:
        self.shapes = [block.shape for block in blocks]
        level_counts, sizes = np.array(self.shapes).T
        self.starts = np.r_[0, np.cumsum(level_counts * sizes)]
        self.values = _stack_columns([block.values for block in blocks])
        parts = zip(blocks, self.starts, sizes, strict=False)
        self.column_indices = _stack_columns(
            [
                block.codes[:, None] * size + (start + np.arange(size))
                for block, start, size in parts
            ]
        )
        self.matrix = build_indicator_matrix(self.column_indices, self.starts[-1], self.values)
        self.block_indices = np.repeat(np.arange(len(blocks)), sizes)
        is_same_block = self.block_indices[:, None] == self.block_indices
        self.parameter_cells = np.nonzero(np.tril(is_same_block))
        self.level_counts = level_counts[self.block_indices[self.parameter_cells[0]]]
        self.scale = np.sqrt(self.level_counts / weights.sum())

    def scatter_values(self, values: FloatArray) -> sparse.csr_array:
        """Return the sparse matrix with each row of `values` in the columns of its levels.

        Parameters
        ----------
        values : ndarray

        Returns
        -------
        sparse.csr_array
        """
        matrix = copy(self.matrix)  # Shares the indices.
        matrix.data = values.ravel()
        return matrix

    def compute_gram(self, values: FloatArray, weights: FloatArray) -> BlockGram:
        """Return the cross-products of `scatter_values(values)` under the row `weights`.

        Parameters
        ----------
        values : ndarray
        weights : ndarray

        Returns
        -------
        BlockGram
        """
        if values.shape[1] == 1:
            squares = np.bincount(self.column_indices[:, 0], weights * values[:, 0] ** 2)
            return BlockGram(self.shapes, squares[:, None, None])
        weighted = self.scatter_values(values * weights[:, None])
        return BlockGram.from_matrix(weighted.T.tocsr() @ self.scatter_values(values), self.shapes)

    def build_root(self, parameters: FloatArray) -> FloatArray:
        """Return the lower-triangular factor of the covariance of one row's effects.

        Parameters
        ----------
        parameters : ndarray

        Returns
        -------
        ndarray
        """
        root = np.zeros((len(self.block_indices),) * 2)
        root[self.parameter_cells] = self.scale * np.sinh(parameters)
        return root

    def build_block_roots(self, parameters: FloatArray) -> list[FloatArray]:
        """Return each block's part of `build_root(parameters)`.

        Parameters
        ----------
        parameters : ndarray

        Returns
        -------
        list[ndarray]
        """
        root = self.build_root(parameters)
        masks = [self.block_indices == index for index in range(len(self.shapes))]
        return [root[mask][:, mask] for mask in masks]

    def split_effects(self, effects: FloatArray) -> list[FloatArray]:
        """Return each block's part of `effects`, in shape (levels, effects per level).

        Parameters
        ----------
        effects : ndarray
            One entry per column of `matrix`.

        Returns
        -------
        list[ndarray]
        """
        parts = np.split(effects, self.starts[1:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def compute_covariances(self, parameters: FloatArray, variance: float = 1) -> list[FloatArray]:
        """Return, per block, the covariance of a level's effects for the residual `variance`.

        Parameters
        ----------
        parameters : ndarray
        variance : float, optional

        Returns
        -------
        list[ndarray]
        """
        return [variance * root @ root.T for root in self.build_block_roots(parameters)]

    def initialize_parameters(self, residuals: FloatArray, weights: FloatArray) -> FloatArray:
        """Return parameters that match the ratio of mean squares between and within levels.

        Parameters
        ----------
        residuals : ndarray
        weights : ndarray
            Row weights.

        Returns
        -------
        ndarray
        """
        total = weights @ residuals**2
        sums = self.matrix.T @ (weights * residuals)
        squares = self.scatter_values(self.values**2).T @ weights
        explained = np.divide(sums**2, squares, out=np.zeros_like(sums), where=squares > 0)
        diagonals = []
        for part in self.split_effects(explained):
            between, level_count = part.sum(axis=0), len(part)
            within = np.maximum(total - between, 1e-6 * total) / max(len(weights) - level_count, 1)
            ratio = between / level_count / np.maximum(within, np.finfo(float).tiny)
            diagonals.append(np.arccosh(np.sqrt(np.maximum(ratio, 1.2))))
        return np.diag(np.concatenate(diagonals))[self.parameter_cells]


@dataclass(frozen=True)
class PreparedTerm:
    """A random term of the formula, in orthonormal columns.

    Attributes
    ----------
    block : RandomBlock
        The columns `used` of `design`, which may be centred, times `rotation`.
    effect_map : ndarray
        Turns effects of `design` into those of the formula's uncentred columns.
    """

    text: str
    groups: Groups
    design: Design
    used: list[int]
    rotation: FloatArray
    block: RandomBlock
    effect_map: FloatArray

    def build_fitted_term(self, effects: FloatArray, covariance: FloatArray) -> RandomTerm:
        """Return the term with the `effects` and `covariance` of `block`, rotated back.

        Parameters
        ----------
        effects : ndarray
        covariance : ndarray

        Returns
        -------
        RandomTerm
        """
        effects = effects @ self.rotation.T
        covariance = self.rotation @ covariance @ self.rotation.T
        return RandomTerm(self.groups, self.design, self.used, effects, covariance)


def prepare_terms(training: TrainingData, fixed: Columns) -> list[PreparedTerm]:
    """Prepare the random terms, and report to `training` each that is not estimable.

    Parameters
    ----------
    training : TrainingData
        If its formula has no random term, each group that its `cv` holds out gets an intercept.
    fixed : RotatedColumns or SparseColumns
        The fixed columns, orthonormal under the weights.

    Returns
    -------
    list of PreparedTerm
        The estimable terms, in descending order of their number of effects.
    """
    terms: list[PreparedTerm] = []
    for effect in training.formula.random or _build_declared_intercepts(training):
        term = _prepare_term(effect, training)
        if reason := _explain_inestimable_term(term, terms, training, fixed):
            training.report(DiagnosticKind.REDUCED_TERM, f"{effect.text} was left out: {reason}.")
        else:
            terms.append(term)
    return sorted(terms, key=lambda term: -np.prod(term.block.shape))


def _stack_columns(parts: list[Any]) -> Any:
    """`np.hstack`, without its copy of a single array."""
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _build_declared_intercepts(training: TrainingData) -> tuple[RandomEffect, ...]:
    groups = [":".join(map(quote_name, group)) for group in list_declared_groups(training.cv)]
    if not groups:
        training.report(
            DiagnosticKind.FALLBACK,
            "No group was named, so this is an ordinary regression. Add a term such as "
            "(1 | school), or pass cv=GroupFolds('school').",
        )
    return Formula.from_terms(f"(1 | {group})" for group in groups).random


def _prepare_term(effect: RandomEffect, training: TrainingData) -> PreparedTerm:
    X, w = training.X, training.w
    groups, codes = Groups.from_columns(X, effect.group)
    design = Design.learn(Formula.from_terms(effect.slope_terms), X, w)
    # With (0 + kind | g), the reference level needs a column too.
    first = 0 if effect.intercept or any(block.is_factor for block in design.blocks) else 1
    if design.width - first > MAX_EFFECTS_PER_GROUP:
        raise InputError(
            f"{effect.text} has {design.width - first:,} correlated effects per group; the limit "
            f"is {MAX_EFFECTS_PER_GROUP}. For a factor's levels, write (1 | g) + (1 | g:factor)."
        )
    # Without an intercept among the effects, the origin of a slope is part of the model.
    centring = None if first else Centring(design, X)
    design = centring.design if centring else design
    values = design.matrix(X)
    products = CrossProducts.from_matrix(values, training.y, w / w.sum())
    solution = solve_least_squares(products, order=np.arange(first, design.width))
    used, rotation = solution.active_indices.tolist(), solution.compute_orthonormalizer()
    if aliased := [design.names[index] for index in solution.aliased if index >= first]:
        message = f"Constant or collinear in {effect.text}: {', '.join(aliased)}."
        training.report(DiagnosticKind.ALIASED_COLUMNS, message)
    block, effect_map = RandomBlock(codes, values.dot(rotation)), np.eye(len(used))
    if centring:
        effect_map = centring.build_coefficient_map(solution.aliased).toarray()[np.ix_(used, used)]
    return PreparedTerm(effect.text, groups, design, used, rotation[used], block, effect_map)


def _explain_inestimable_term(
    term: PreparedTerm, earlier: list[PreparedTerm], training: TrainingData, fixed: Columns
) -> str | None:
    codes, (level_count, size), family = term.block.codes, term.block.shape, training.family
    if level_count == 1 or size == 0:
        return "it does not vary between groups in the training rows"
    # An effect per row is identified only as overdispersion.
    has_own_overdispersion = family.known_dispersion is None or family.has_free_shape
    if level_count == len(codes) and (has_own_overdispersion or family.is_categorical):
        return "every group has one row, so its variance cannot be told from the noise"
    for other in earlier:
        same_columns = (other.design.names, other.used) == (term.design.names, term.used)
        same_shape = other.block.shape == term.block.shape
        if same_columns and same_shape and is_nested(codes, other.block.codes):
            return f"it has the same groups as {other.text}"
    if level_count <= len(fixed.indices):
        random = RandomDesign([term.block], training.w).matrix
        explained = (fixed.multiply_transposed(random * training.w[:, None]) ** 2).sum()
        if explained > (1 - 1e-9) * size * training.w.sum():
            return "the fixed terms already give every group its own effect"
    return None
