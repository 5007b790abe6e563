"""A fitted formula as a numeric table, derived variables and terms, independent of any language."""

import ast
import itertools
import keyword
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cv_schemes.families import ExportNames, Family
from cv_schemes.typing import IndexArray
from model_zoo.formula import Design, Factor, Formula
from model_zoo.formula.bases import Identity
from model_zoo.formula.blocks import CodedFactor, TermBlock
from model_zoo.formula.evaluation import evaluate_expression
from model_zoo.formula.inspection import get_column_name
from model_zoo.formula.levels import Levels
from model_zoo.linear.groups import Groups
from workbench.inference.class_formula_fit import name_thresholds
from workbench.inference.formula_fit import FormulaFit
from workbench.inference.incidental import encode_cells

if TYPE_CHECKING:
    from workbench.study import Study

DATA_FILE_NAME = "refit_data.csv"
# Stata's limit.
MAX_NAME_LENGTH = 32
# Functions whose results are stored as columns, since the programs define them differently.
STORED_FUNCTIONS = {"scale", "center", "ifelse", "asinh"}
RESERVED_NAMES = {
    *keyword.kwlist,
    *["C", "I", "Q", "Intercept", "Group", "fixed_effects"],  # statsmodels
    *["function", "repeat", "next", "TRUE", "FALSE", "NULL", "NA", "Inf", "NaN"],  # R
    *["alias", "byte", "double", "float", "int", "long", "strL", "using"],  # Stata
}
_RESERVED_PATTERN = r"str\d+|NA_(integer|real|complex|character)_"


def _is_portable_name(name: str) -> bool:
    """Return whether `name` is a valid variable name in Python, R and Stata.

    >>> [_is_portable_name(name) for name in ("lat", "long", "a b", "str8")]
    [True, False, False, False]
    """
    is_reserved = name in RESERVED_NAMES or re.fullmatch(_RESERVED_PATTERN, name)
    is_identifier = re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) is not None
    return is_identifier and len(name) <= MAX_NAME_LENGTH and not is_reserved


class ExportTable:
    """The saved columns, and the namespace that they share with the scripts' own variables.

    Parameters
    ----------
    input_names : iterable of str
        The user's column names. A portable one is never given to another variable.

    Attributes
    ----------
    descriptions : dict
        What each allocated name stands for, in the study's notation.
    """

    def __init__(self, input_names: Iterable[str]) -> None:
        self.descriptions: dict[str, str] = {}
        self._columns: dict[str, ArrayLike] = {}
        self._input_names = set(input_names)

    def allocate_name(self, description: str) -> str:
        """Return an unused portable name: `description` itself, or one that resembles it."""
        name = description
        if name in self.descriptions or not _is_portable_name(name):
            spelled = unicodedata.normalize("NFKD", re.sub(r"-(?=\d)", "m", description))
            spelled = spelled.replace("**", "pow").encode("ascii", "ignore").decode()
            stem = "_".join(re.findall("[A-Za-z0-9]+", spelled))
            stem = stem if stem[:1].isalpha() else f"v{stem}"
            suffixes = (f"_{count}" if count > 1 else "" for count in itertools.count(1))
            candidates = (stem[: MAX_NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
            name = next(filter(self._is_available, candidates))
        self.descriptions[name] = description
        return name

    def add_column(self, description: str, values: ArrayLike) -> str:
        """Store numeric `values`, and return the column's name."""
        name = self.allocate_name(description)
        self._columns[name] = values
        return name

    def to_frame(self) -> pd.DataFrame:
        """Return the stored columns."""
        return pd.DataFrame(self._columns, copy=False)

    def _is_available(self, name: str) -> bool:
        is_taken = name in self.descriptions or name in self._input_names
        return not is_taken and _is_portable_name(name)


@dataclass(frozen=True)
class ExportTerm:
    """One term of an exported formula.

    Parameters
    ----------
    variables : list[str]
        The variables to multiply. At most one is a factor.
    coefficient_names : list[str]
        The study's name for each column of the term.
    """

    variables: list[str]
    coefficient_names: list[str]


@dataclass(frozen=True)
class RandomTerm:
    """Correlated random effects of one grouping variable.

    Parameters
    ----------
    group : str
        The variable's name.
    codes : IndexArray
        Its zero-based value in each row.
    has_intercept : bool
    slopes : list[ExportTerm]
    """

    group: str
    codes: IndexArray
    has_intercept: bool
    slopes: list[ExportTerm]


class Regression:
    """The variables and terms of `model`, which was fitted to the rows of `study`.

    The study has already typed and filtered those rows, so no script repeats that work.

    Parameters
    ----------
    study : Study
        Its family must have `export_names`.
    formula : Formula
    model : Model
    conditional_fit : FormulaFit, optional
        The conditional logit to export in place of the fixed effects of `model`.

    Attributes
    ----------
    family : Family
    export_names : ExportNames
    table : ExportTable
    definitions : dict
        The expression of each variable that a script computes, in the order of computation.
    terms : list of ExportTerm
    random_terms : list of RandomTerm
    factors : dict
        The labels of each column that is fitted as a factor. Code 1 is the reference level.
    classes : list of str
        The labels of an ordinal or multinomial outcome, which is then among `factors`.
    strata : str or None
        The column that a conditional logit conditions on, if `conditional_fit` is given.
    absorbed : list of str
        The columns of absorbed factors, the largest first. Their coefficients are not listed.
    """

    def __init__(
        self, study: Study, formula: Formula, model: Any, conditional_fit: FormulaFit | None = None
    ) -> None:
        self.family: Family = model.family_
        assert self.family.export_names is not None
        shape = self.family.shape_parameters
        self.export_names = ExportNames(
            *(name.format(**shape) for name in self.family.export_names)
        )
        self.table = ExportTable([*formula.columns, *formula.outcome_columns])
        self.definitions: dict[str, ast.expr] = {}
        self.factors: dict[str, list[str]] = {}
        self._X = study.X
        self._names: dict[tuple[str, str], str] = {}

        response = study.formula.response
        assert response is not None
        self.classes: list[str] = []
        y = study.y
        if self.family.is_multiclass:
            present = model.predictor_.present
            self.classes = [str(study.classes[code]) for code in present.codes]
            y = present.compress_codes(y).astype(int) + 1
        self.outcome = self.table.add_column(_describe_factor(response), y)
        self.factors |= {self.outcome: self.classes} if self.classes else {}
        design, omitted = model.design_, set(model.aliased_.tolist())
        self.strata, self.absorbed = None, []
        if conditional_fit:
            blocks, indices = conditional_fit.conditioned, conditional_fit.columns.design_indices
            codes = encode_cells(blocks[0], study.X)
            self.strata = self.table.add_column(blocks[0].term.text, codes + 1)
            # This design has dummies for the absorbed factors that are not conditioned on.
            design = Design.learn(conditional_fit.columns.design.formula, study.X, study.w)
            omitted.update(range(design.width))
            omitted -= set(indices[conditional_fit.active_indices])
        else:
            factors = [Groups.from_columns(study.X, names)[1] for names in formula.absorbed]
            pairs = zip(formula.absorbed_names, factors, strict=True)
            for name, codes in sorted(pairs, key=lambda pair: -pair[1].max()):
                self.absorbed.append(self.table.add_column(name, codes + 1))
        # Without an intercept, statsmodels would give a factor's reference level a column.
        self.terms = list(self._build_terms(design, omitted, use_factors=not self.strata))
        random_terms = model.predictor_.terms if formula.random else []
        self.random_terms = [self._build_random_term(term) for term in random_terms]
        self.weights = None
        if (trials := study.dataset.trials) is not None:
            self.weights = self.table.add_column("trials", trials * study.sampling_weights)
        elif study.config.weights is not None and not self.strata:
            self.weights = self.table.add_column(study.config.weights, study.w)
        self.offset = self._define_offset(formula.offsets) if formula.offsets else None
        if self.offset and self.family.is_least_squares:
            # Neither program's linear mixed model takes an offset; subtracting it is equivalent.
            difference = ast.BinOp(ast.Name(self.outcome), ast.Sub(), ast.Name(self.offset))
            self.outcome = self._define_variable(f"{self.outcome} minus offset", difference)
            self.offset = None

    @property
    def coefficient_names(self) -> list[str]:
        """The study's name for each coefficient, in the order of the scripts' terms."""
        names = [name for term in self.terms for name in term.coefficient_names]
        if self.family.is_ordered:
            return [*names, *name_thresholds(self.classes)]
        if self.classes:
            return [f"{label}: {n}" for label in self.classes[1:] for n in ["Intercept", *names]]
        return names if self.strata or self.absorbed else ["Intercept", *names]

    def _build_terms(
        self, design: Design, omitted: set[int], use_factors: bool
    ) -> Iterator[ExportTerm]:
        """Yield each block as one term if programs code it as we do, else one term per column."""
        complete_terms: set[str] = set()
        for block in design.blocks:
            span = design.slices[block.term.text]
            is_kept = [index not in omitted for index in range(span.start, span.stop)]
            if not any(is_kept):
                continue
            if use_factors and all(is_kept) and _has_standard_coding(block, complete_terms):
                complete_terms.add(block.term.text)
                yield ExportTerm([self._add_part(part) for part in block.parts], block.names)
                continue
            # The first part's columns vary fastest, as in `block.names`.
            indices = itertools.product(*(range(part.width) for part in block.parts[::-1]))
            for index, name in itertools.compress(zip(indices, block.names, strict=True), is_kept):
                variables = map(self._add_part_column, block.parts, index[::-1], strict=True)
                yield ExportTerm(list(variables), [name])

    def _build_random_term(self, term: Any) -> RandomTerm:
        codes = term.groups.get_codes(self._X)
        group = self._add_column("group", ":".join(term.groups.columns), lambda: codes + 1)
        omitted = set(range(term.design.width)) - set(term.used)
        slopes = list(self._build_terms(term.design, omitted, use_factors=False))
        return RandomTerm(group, codes, 0 in term.used, slopes)

    def _add_part(self, part: CodedFactor) -> str:
        """Return one variable for `part`: a number, or a factor that the program expands."""
        if not isinstance(part.coding, Levels):
            return self._add_part_column(part, 0)
        name = self._add_level_codes(part)
        self.factors[name] = part.coding.labels
        return name

    def _add_level_codes(self, part: CodedFactor) -> str:
        kind, description = f"levels {part.factor.text}", _describe_factor(part.factor)
        return self._add_column(kind, description, lambda: part.evaluate(self._X) + 1)

    def _add_part_column(self, part: CodedFactor, index: int) -> str:
        """Return the variable that holds column `index` of `part`."""
        factor = part.factor
        if isinstance(part.coding, Levels):
            code = index + part.dropped
            codes = ast.Name(self._add_level_codes(part))
            indicator = ast.Compare(codes, [ast.Eq()], [ast.Constant(code + 1)])
            return self._define_variable(f"{factor.text}[{part.coding.labels[code]}]", indicator)
        if not isinstance(part.coding, Identity):
            return self._add_basis(part)[index]
        expression = self._translate_expression(factor.arguments[0])
        if factor.is_column:
            return ast.unparse(expression)
        return self._define_variable(factor.text, expression)

    def _add_basis(self, part: CodedFactor) -> list[str]:
        """Store the basis as columns: programs differ in their knots and parametrisations."""
        keys = [("basis", name) for name in part.names]
        if keys[0] not in self._names:
            for key, values in zip(keys, part.evaluate(self._X).T, strict=True):
                self._names[key] = self.table.add_column(key[1], values)
        return [self._names[key] for key in keys]

    def _define_offset(self, offsets: tuple[Factor, ...]) -> str:
        terms = (self._translate_expression(factor.arguments[0]) for factor in offsets)
        total = reduce(lambda left, right: ast.BinOp(left, ast.Add(), right), terms)
        return self._define_variable("offset total", total)

    def _translate_expression(self, node: ast.expr) -> ast.expr:
        """Return `node` on the table's names, with each non-portable subexpression as a column."""
        translate = self._translate_expression
        match node:
            case ast.Constant():
                return node
            case ast.Compare(left, [op], [right]) if not _is_string(right) and not isinstance(
                op, ast.In
            ):
                return ast.Compare(translate(left), [op], [translate(right)])
            # Programs round % and // differently: 1 // 0.1 is 9, but floor(1 / 0.1) is 10.
            case ast.BinOp(left, op, right) if not isinstance(op, ast.Mod | ast.FloorDiv):
                return ast.BinOp(translate(left), op, translate(right))
            case ast.UnaryOp(op, operand):
                return ast.UnaryOp(op, translate(operand))
            case ast.BoolOp(op, values):
                return ast.BoolOp(op, list(map(translate, values)))
            case ast.Call(function, arguments) if ast.unparse(function) not in STORED_FUNCTIONS:
                return ast.Call(function, list(map(translate, arguments)))
        if isinstance(node, ast.Name):
            kind, description = "number", get_column_name(node)
        else:
            kind, description = "expression", ast.unparse(node)
        compute_values = partial(evaluate_expression, node, self._X)
        return ast.Name(self._add_column(kind, description, compute_values))

    def _add_column(self, kind: str, description: str, compute_values: Any) -> str:
        if (key := (kind, description)) not in self._names:
            self._names[key] = self.table.add_column(description, np.asarray(compute_values()))
        return self._names[key]

    def _define_variable(self, description: str, expression: ast.expr) -> str:
        if (key := (ast.dump(expression), description)) not in self._names:
            self._names[key] = name = self.table.allocate_name(description)
            self.definitions[name] = expression
        return self._names[key]


def _describe_factor(factor: Factor) -> str:
    return factor.columns[0] if factor.is_column else factor.text


def _is_string(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _has_standard_coding(block: TermBlock, complete_terms: set[str]) -> bool:
    """Return whether `block` is a main effect, or a factor times a number after both of theirs."""
    is_simple = all(
        part.dropped if isinstance(part.coding, Levels) else part.width == 1 for part in block.parts
    )
    if not is_simple or len(block.parts) == 1:
        return is_simple
    has_main_effects = all(part.factor.text in complete_terms for part in block.parts)
    return has_main_effects and len(block.parts) == 2 and len(block.levels) == 1
