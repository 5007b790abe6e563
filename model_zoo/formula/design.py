"""The model matrix of a formula: learned on training rows, replayed on any rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError, require_names
from cv_schemes.typing import FloatArray
from model_zoo.formula.bases import Identity, Powers
from model_zoo.formula.blocks import CodedFactor, TermBlock, compute_cell_shares
from model_zoo.formula.coding import Basis, learn_coding, restore_coding, serialize_coding
from model_zoo.formula.evaluation import (
    as_numbers,
    bind_parameters,
    compute_moments,
    count_unusual_rows,
    learn_parameters,
)
from model_zoo.formula.factors import make_column_factor
from model_zoo.formula.formula import Factor, Formula
from model_zoo.formula.inspection import find_clips
from model_zoo.formula.levels import Levels, is_categorical
from model_zoo.formula.monomials import shift_factor
from model_zoo.formula.parser import parse

MAX_COLUMNS = 2_000_000
MAX_CELLS = 500_000_000
# Keys of models.json. Files of earlier releases lack the last two.
_STORED_FIELDS = ("ranges", "gaps", "origins", "bounds")


@dataclass(frozen=True)
class Design:
    """The fixed terms of a formula as numeric columns, the intercept first.

    Categories get treatment coding. An unseen level gets the training-weighted average of the
    levels' columns. Splines extrapolate linearly. Create a design with `learn`.

    Parameters
    ----------
    formula : Formula
        The formula whose fixed terms are coded.
    codings : dict[str, Basis or Levels]
        The coding of each factor, by its text.
    ranges : dict[str, list[float]]
        The training minimum and maximum of each numeric column.
    gaps : dict[str, list[Any]]
        The cell shares of each product of categories that has cells without training rows.
    origins : dict[str, dict[str, float]]
        The values that each term subtracts from its variables: see `Centring`.
    bounds : dict[str, list[float]]
        The training range of each `clip(x)`, and the mean and standard deviation of each `scale(x)`
        or `center(x)`. The factors of `blocks` apply them; those of `formula` do not.
    moments : dict[str, tuple[float, float]]
        The unweighted training mean and mean square of each column of `ranges`. Not saved.

    Examples
    --------
    >>> X = pd.DataFrame({"x": [1.0, 2, 3, 4], "region": list("aaab")})
    >>> design = Design.learn("x + region", X)
    >>> design.names
    ['Intercept', 'x', 'region[T.b]']
    >>> design.matrix(pd.DataFrame({"x": [9], "region": ["z"]}))
    array([[1.  , 9.  , 0.25]])
    """

    formula: Formula
    codings: dict[str, Basis | Levels]
    ranges: dict[str, list[float]]
    gaps: dict[str, list[Any]] = field(default_factory=dict)
    origins: dict[str, dict[str, float]] = field(default_factory=dict)
    bounds: dict[str, list[float]] = field(default_factory=dict)
    moments: dict[str, tuple[float, float]] = field(default_factory=dict, compare=False)

    @classmethod
    def learn(
        cls,
        formula: Formula | str,
        X: pd.DataFrame,
        weights: FloatArray | None = None,
        sort_levels: bool = False,
        is_penalised: bool = False,
    ) -> Design:
        """Learn levels, knots, ranges and bounds.

        Parameters
        ----------
        formula : Formula or str
            The formula whose fixed terms are coded.
        X : DataFrame
            The training rows.
        weights : ndarray, optional
            One per row; equal by default.
        sort_levels : bool
            Whether to sort levels by label, overriding any declared order.
        is_penalised : bool
            Whether the fit penalises smooths, which lets a spatial one have more columns.

        Returns
        -------
        Design
        """
        formula = parse(formula, X.columns) if isinstance(formula, str) else formula
        weights = np.ones(len(X)) if weights is None else np.asarray(weights, dtype=float)
        require_names(formula.variables, X.columns)
        codings = {f.text: learn_coding(f, X, weights, is_penalised) for f in formula.factors}
        if sort_levels:
            codings |= {
                text: c.sort_labels() for text, c in codings.items() if isinstance(c, Levels)
            }
        numeric = (f for f in formula.factors if _has_range(f, codings[f.text]))
        ranges, moments = {}, {}
        for name in dict.fromkeys(name for factor in numeric for name in factor.columns):
            if not is_categorical(column := X[name]):
                values = as_numbers(column)
                if np.isnan(low := values.min()):
                    raise make_column_factor(name).make_missing_error(X)
                ranges[name] = [float(low), float(values.max())]
                moments[name] = compute_moments(values)
        bounds: dict[str, list[float]] = {}
        for node in (node for factor in formula.factors for node in factor.arguments):
            bounds |= learn_parameters(node, X)
        design = cls(formula, codings, ranges, bounds=bounds, moments=moments)
        if design.width > MAX_COLUMNS:
            raise design.make_width_error(f"The limit is {MAX_COLUMNS:,}")
        for block in design.blocks:
            if len(shape := [len(levels.labels) for levels in block.levels]) > 1 and block.width:
                shares = compute_cell_shares(block.get_codes(X), shape, weights)
                if not shares.all():
                    design.gaps[block.term.text] = shares.tolist()
        return design

    @cached_property
    def blocks(self) -> list[TermBlock]:
        """One block of columns per term."""
        # A factor drops its reference level if an earlier term already spans the rest of its term.
        spanned: dict[frozenset[Factor], list[frozenset[Factor]]] = {frozenset(): [frozenset()]}
        blocks = []
        for term in self.formula.terms:
            factors = frozenset(f for f in term.factors if isinstance(self.codings[f.text], Levels))
            earlier = spanned.setdefault(frozenset(term.factors) - factors, [])
            dropped = {f for f in factors if any(factors - {f} <= other for other in earlier)}
            earlier.append(factors)
            origins = self.origins.get(term.text, {})
            parts = (self._code_factor(f, f in dropped, origins) for f in term.factors)
            blocks.append(TermBlock(term, tuple(parts)))
        return blocks

    @property
    def width(self) -> int:
        """The number of columns, including the intercept."""
        return 1 + sum(block.width for block in self.blocks)

    @cached_property
    def names(self) -> list[str]:
        """The columns' names, as statsmodels spells them."""
        return ["Intercept", *(name for block in self.blocks for name in block.names)]

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each term's columns. A factor with one level has none."""
        starts = accumulate((block.width for block in self.blocks), initial=1)
        pairs = zip(self.blocks, starts, strict=False)
        return {block.term.text: slice(start, start + block.width) for block, start in pairs}

    def matrix(self, X: pd.DataFrame) -> FloatArray:
        """Build the dense model matrix. For factors with many levels, use `ModelMatrix`.

        Parameters
        ----------
        X : DataFrame
            Training rows or new rows.

        Returns
        -------
        ndarray
            Of shape (rows, width).
        """
        self.check_cell_count(len(X), self.width)
        matrix = np.ones((len(X), self.width), order="F")
        for block in self.blocks:
            matrix[:, self.slices[block.term.text]] = block.to_dense(X)
        return matrix

    def multiply(self, X: pd.DataFrame, coef: FloatArray) -> FloatArray:
        """Compute `matrix(X) @ coef` without the matrix, imputing unseen combinations of levels.

        Parameters
        ----------
        X : DataFrame
            Rows with the columns that the formula names.
        coef : ndarray
            One per column.

        Returns
        -------
        ndarray
            One value per row.
        """
        total = np.full(len(X), coef[0], dtype=float)
        for block in self.blocks:
            if block.width:
                text = block.term.text
                shares = np.array(self.gaps[text]) if text in self.gaps else None
                total += block.multiply(X, coef[self.slices[text]], shares)
        return total

    def unusual(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows that are unlike the training rows.

        Parameters
        ----------
        X : DataFrame
            Rows with the columns that the formula names.

        Returns
        -------
        dict[str, int]
            Row counts under "unseen level", which includes combinations, and "outside training
            range".
        """
        is_unseen = np.zeros(len(X), dtype=bool)
        for factor in self.formula.factors:
            if isinstance(levels := self.codings[factor.text], Levels):
                is_unseen |= self._code_factor(factor, False, {}).evaluate(X) == len(levels.labels)
        for block in self.blocks:
            if shares := self.gaps.get(block.term.text):
                is_unseen |= np.pad(shares, (0, 1))[tuple(block.get_codes(X))] == 0
        return count_unusual_rows(X, is_unseen, self.ranges)

    def check_cell_count(self, row_count: int, width: int) -> None:
        """Raise `InputError` if a dense matrix would have more than `MAX_CELLS` cells.

        Parameters
        ----------
        row_count, width : int
            The shape of the matrix, which may omit some of the design's columns.
        """
        if row_count * width > MAX_CELLS:
            raise self.make_width_error(f"With {row_count:,} rows that is past {MAX_CELLS:,} cells")

    def make_width_error(self, limit: str) -> InputError:
        """Return the error for a matrix over `limit`, a sentence. It names the widest term.

        Parameters
        ----------
        limit : str
            A sentence that states the limit, without its full stop.

        Returns
        -------
        InputError
            The error, for the caller to raise.
        """
        widest = max(self.blocks, key=lambda block: block.width)
        return InputError(
            f"The formula has {self.width:,} columns, {widest.width:,} of them for {widest.term}. "
            f"{limit}. Make that term smaller, or use a random effect (1 | g) for a factor."
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the design in the format of models.json.

        Returns
        -------
        dict
        """
        codings = {text: serialize_coding(coding) for text, coding in self.codings.items()}
        learned = {key: getattr(self, key) for key in _STORED_FIELDS}
        return {"formula": self.formula.rhs, "codings": codings, **learned}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Design:
        """Return the design that `to_dict` saved.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        Design
        """
        codings = {text: restore_coding(coding) for text, coding in saved["codings"].items()}
        learned = {key: saved[key] for key in _STORED_FIELDS if key in saved}
        return cls(parse(saved["formula"]), codings, **learned)

    def _code_factor(self, factor: Factor, dropped: bool, origins: dict[str, float]) -> CodedFactor:
        """Return `factor` with its coding, and with `bounds` and `origins` in its syntax trees."""
        coding = self.codings[factor.text]
        if self.bounds:
            arguments = tuple(bind_parameters(node, self.bounds) for node in factor.arguments)
            factor = replace(factor, arguments=arguments)
        if origins and isinstance(coding, Identity | Powers):
            factor = shift_factor(factor, origins)
        return CodedFactor(factor, coding, int(dropped))


def _has_range(factor: Factor, coding: Basis | Levels) -> bool:
    """Return whether rows outside the factor's training range are counted as such."""
    is_bounded = isinstance(coding, Levels) or "period" in factor.options
    return not is_bounded or any(map(find_clips, factor.arguments))
