"""The splitter base class, its exception, and the validation of settings."""

import copy
import hashlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from cv_schemes.errors import InputError, require_names
from cv_schemes.setting_names import format_setting
from cv_schemes.splitters.fold_assignment import assign_folds, iter_fold_splits, make_random_state
from cv_schemes.splitters.layout import Axis, Layout
from cv_schemes.splitters.remedies import (
    Remedy,
    find_remedies,
    format_remedies,
    list_candidate_values,
)
from cv_schemes.typing import IndexArray, Split

MAX_REPEATS = 1_000
MAX_INNER_FOLDS = 5
# The default column names, whose values come from the `groups` argument of `split`.
GROUP_ARGUMENT, TIME_ARGUMENT = "(group)", "(time)"
COORDINATE_ARGUMENTS, DYAD_ARGUMENTS = ("(x)", "(y)"), ("(source)", "(target)")
_ARGUMENTS = {GROUP_ARGUMENT, TIME_ARGUMENT, *COORDINATE_ARGUMENTS, *DYAD_ARGUMENTS}
_COLUMN_DEFAULTS = (*_ARGUMENTS, COORDINATE_ARGUMENTS)
type FoldCount = int | Literal["loo"]


def check_count(name: str, value: Any, minimum: int, maximum: float = np.inf) -> None:
    """Raise `InputError` unless a setting is an integer within bounds.

    Parameters
    ----------
    name : str
        The setting's name, for the message.
    value : object
    minimum, maximum : int
        Inclusive bounds.
    """
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and minimum <= value <= maximum):
        bounds = f"{minimum} or more" if maximum == np.inf else f"from {minimum} to {maximum:,}"
        raise InputError(f"{format_setting(name)} is {value!r}. Use a whole number, {bounds}.")


class InfeasibleSplitError(InputError):
    """The rows are valid, but too few or too close together for the requested folds.

    Parameters
    ----------
    problem : str
        The message without the remedies. Also an attribute.
    remedies : sequence of dict
        Alternative changes of settings, each verified on the same rows. Also an attribute.
    """

    def __init__(self, problem: str, remedies: Sequence[Remedy] = ()) -> None:
        super().__init__(f"{problem} {format_remedies(remedies)}".strip())
        self.problem, self.remedies = problem, list(remedies)


class Splitter(BaseEstimator):
    """Settings and column names, from which folds are derived for any given rows.

    A subclass is a dataclass of settings. It validates them in `__post_init__`, and implements
    `columns`, `question`, `units`, `format_method` and `_iter_splits`.

    Attributes
    ----------
    name : str
        The scheme's key in studies and result files.
    has_planar_layout : bool
        Whether `build_layout` returns two axes.
    optimism_caveat : str
        A sentence for the caption of the gap between shuffled folds and these.
    """

    name: ClassVar[str]
    has_planar_layout: ClassVar[bool] = False
    optimism_caveat: ClassVar[str] = ""
    __metadata_request__split: ClassVar = {"groups": True}
    n_splits: Any
    random_state: int

    @property
    def columns(self) -> list[str]:
        """The names of the columns that are read."""
        raise NotImplementedError

    @property
    def question(self) -> str:
        """What the folds measure prediction for, in words."""
        raise NotImplementedError

    @property
    def references(self) -> tuple[str, ...]:
        """The publications that `format_method` cites."""
        return ()

    @property
    def is_shuffled(self) -> bool:
        """Whether single rows are assigned at random, so that no dependence is declared."""
        return self.name == "random"

    @property
    def is_auto_crossable(self) -> bool:
        """Whether a study may select this splitter as a part of its crossed scheme."""
        return not self.is_shuffled

    @property
    def part_count(self) -> int:
        """The number of uncrossed splitters that this one consists of."""
        return 1

    @property
    def forecast_horizon(self) -> Any:
        """The `horizon` setting of this splitter or of one of its parts, or None."""
        return None

    @property
    def needs_block_size(self) -> bool:
        """Whether the folds consist of spatial blocks, and `block_size` is unspecified."""
        return False

    def map_parts(self, function: Callable[[Splitter], Splitter]) -> Splitter:
        """Return this splitter with each uncrossed `part` replaced by ``function(part)``."""
        return function(self)

    def make_cross_fitting_splitter(self) -> Splitter:
        """Return the variant for cross-fitting, which tests as many rows as possible."""
        return self

    def make_fallback(self) -> tuple[Splitter, str] | None:
        """Return a splitter to use if these folds are infeasible, and its warning; or None."""
        return None

    def units(self, X: Any) -> IndexArray:
        """Encode the dependent units.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        ndarray of int
            Each row's unit, coded densely from 0.
        """
        raise NotImplementedError

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Generate the splits, or raise `InfeasibleSplitError`.

        Parameters
        ----------
        X : DataFrame or array-like
            The table with the splitter's columns.
        y : object
            Ignored; present for scikit-learn's protocol.
        groups : array-like of shape (rows,) or (rows, columns), optional
            The values of those of the splitter's columns that `X` lacks, in the order of `columns`:
            group ids, times or coordinates. Ignored if `X` has them all.

        Yields
        ------
        train, test : ndarray of int
            Sorted, non-empty row indices. Buffers leave some rows in neither.
        """
        frame = self._validate_frame(self._attach_groups(X, groups))
        try:
            yield from self._iter_valid_splits(frame)
        except InfeasibleSplitError as error:
            raise self._add_remedies(error, frame) from None

    def count_min_training_rows(self, X: Any) -> int:
        """Count the rows of the smallest training set.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        int
            0 if `X` cannot be split.
        """
        try:
            return min(len(train) for train, _ in self._iter_valid_splits(self._validate_frame(X)))
        except InfeasibleSplitError:
            return 0

    def apply_remedy(self, remedy: Remedy) -> Self:
        """Apply a remedy of `InfeasibleSplitError`.

        Parameters
        ----------
        remedy : dict
            New values by setting name. Settings that this splitter lacks are ignored.

        Returns
        -------
        Splitter
            A modified copy.
        """
        return self.replace(**{name: v for name, v in remedy.items() if hasattr(self, name)})

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits, repeats included.

        Parameters
        ----------
        X, y, groups : optional
            As for `split`. Leave-one-out requires `X` or `groups`.

        Returns
        -------
        int
        """
        if self.n_splits != "loo":
            return int(self.n_splits) * self._repeat_count
        if (X := self._attach_groups(X, groups)) is None:
            raise InputError("Leave-one-out has one split per unit. Call get_n_splits(X).")
        return int(self.units(X).max()) + 1

    def describe(self, X: Any, splits: list[Split] | None = None) -> dict[str, Any]:
        """Describe the folds of a table.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.
        splits : list of (train, test), optional
            By default, the result of `split(X)`.

        Returns
        -------
        dict
            The settings as resolved on `X`, and the row counts of each split, as JSON types.
        """
        frame = self._validate_frame(X)
        is_tested = np.zeros(len(frame), dtype=bool)
        train_rows, test_rows = [], []
        for train, test in splits or self.split(frame):
            is_tested[test] = True
            train_rows.append(len(train))
            test_rows.append(len(test))
        return {
            "scheme": self.name,
            "question": self.question,
            "columns": self.columns,
            "n_splits": len(test_rows),
            "units": int(self.units(frame).max()) + 1,
            **self._describe_settings(frame),
            "train_rows": train_rows,
            "test_rows": test_rows,
            "excluded_rows": (len(frame) - np.add(train_rows, test_rows)).tolist(),
            "never_tested": int((~is_tested).sum()),
        }

    def format_method(self, description: dict[str, Any]) -> str:
        """Format the folds' construction for a report's methods paragraph.

        Parameters
        ----------
        description : dict
            The result of `describe`.

        Returns
        -------
        str
        """
        raise NotImplementedError

    def build_layout(self, X: pd.DataFrame) -> Layout:
        """Compute the plot coordinates that show these folds.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        Layout
        """
        return Layout(Axis("row", np.arange(len(X))))

    def list_warnings(self, description: dict[str, Any]) -> list[str]:
        """List the caveats that apply to scores from these folds.

        Parameters
        ----------
        description : dict
            The result of `describe`.

        Returns
        -------
        list of str
        """
        row_count = sum(description[f"{role}_rows"][0] for role in ("train", "test", "excluded"))
        warnings = []
        min_train, max_test = min(description["train_rows"]), max(description["test_rows"])
        if (description.get("buffer") or description.get("hops")) and min_train < row_count / 3:
            warnings.append(
                f"The buffer leaves as few as {min_train:,} of {row_count:,} rows to train on, so "
                "these scores also reflect a smaller sample."
            )
        if description["n_splits"] > 2 and max_test > row_count / 2:
            warnings.append(
                f"One {self.name} fold holds {max_test:,} of the {row_count:,} rows, so it "
                "dominates the score."
            )
        return warnings

    def compute_fingerprint(self) -> str:
        """Hash every setting, graph and targets included.

        Returns
        -------
        str
            A hexadecimal digest, for use as a cache key.
        """
        settings = {**self.get_params(deep=False), **self._hash_settings()}
        return hashlib.sha256(repr((type(self).__name__, settings)).encode()).hexdigest()

    def set_params(self, **params: Any) -> Self:
        """Change settings in place, and validate them."""
        super().set_params(**params)
        self.__post_init__()
        return self

    def replace(self, **settings: Any) -> Self:
        """Copy the splitter with some settings changed.

        Parameters
        ----------
        **settings
            New values, by setting name.

        Returns
        -------
        Splitter
            A validated copy, which shares caches such as the prepared graph.
        """
        changed = copy.copy(self)
        require_names(settings, self.get_params(deep=False), "setting")
        for name, value in settings.items():
            setattr(changed, name, value)
        changed.__post_init__()
        return changed

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        arguments = []
        for name, parameter in inspect.signature(type(self)).parameters.items():
            value = getattr(self, name)
            text = f"<{name}>" if name in ("graph", "targets") else repr(value)
            is_required = parameter.default is parameter.empty
            if is_required or (
                parameter.default in _COLUMN_DEFAULTS and text != repr(parameter.default)
            ):
                arguments.append(f"{name}={text}" if name == "targets" else text)
            elif text != repr(parameter.default):
                arguments.append(f"{name}={text}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __post_init__(self) -> None:
        """Validate `random_state`, `n_repeats` and `n_splits`, which may be "loo"."""
        check_count("random_state", self.random_state, 0)
        check_count("n_repeats", self._repeat_count, 1, MAX_REPEATS)
        if self.n_splits != "loo":
            check_count("n_splits", self.n_splits, 2)
        elif self._repeat_count > 1:
            raise InputError(
                f"Leave-one-out has nothing to vary in {self._repeat_count} repeats. "
                f"Use {format_setting('n_repeats', 1)}."
            )

    @property
    def _repeat_count(self) -> int:
        return getattr(self, "n_repeats", 1)

    @property
    def _nominal_fold_count(self) -> int:
        """The fold count by which units are sized; for leave-one-out, that of inner loops."""
        return MAX_INNER_FOLDS if self.n_splits == "loo" else self.n_splits

    @property
    def _inner_fold_count(self) -> int:
        is_count = isinstance(self.n_splits, Integral)
        return int(np.clip(self.n_splits, 2, MAX_INNER_FOLDS)) if is_count else MAX_INNER_FOLDS

    def _check_count(self, name: str, minimum: int, maximum: float = np.inf) -> None:
        check_count(name, getattr(self, name), minimum, maximum)

    def _check_number(self, name: str, *, allow_zero: bool = False) -> None:
        """Raise `InputError` unless the setting `name` is a finite, positive number."""
        value = getattr(self, name)
        if not (isinstance(value, Real) and 0 <= float(value) < np.inf and (value or allow_zero)):
            bound = "from" if allow_zero else "above"
            raise InputError(f"{format_setting(name)} is {value!r}. Use a number {bound} 0.")

    def _check_column_names(self, *names: str) -> None:
        """Raise `InputError` if one of the settings `names` is a list rather than one column."""
        for name in names:
            if pd.api.types.is_list_like(value := getattr(self, name)):
                raise InputError(f"{name} is {value!r}. Give the name of one column.")

    def _make_rng(self, stream: int = 0) -> np.random.RandomState:
        return make_random_state(self.random_state, stream)

    def _resolve_n_splits(self, unit_count: int, owner: str, noun: str) -> int:
        """Return the fold count for `unit_count` units. `owner` and `noun` are for the error."""
        n_folds = max(unit_count, 2) if self.n_splits == "loo" else self.n_splits
        if n_folds > unit_count:
            hint = "" if unit_count > 1 else " At least 2 are needed."
            units = f"{unit_count:,} {noun}{'s' * (unit_count != 1)}"
            raise InfeasibleSplitError(f"Cannot make {n_folds} folds: {owner} has {units}.{hint}")
        return n_folds

    def _iter_unit_splits(
        self, unit: IndexArray, owner: str, noun: str, stratum: IndexArray | None = None
    ) -> Iterator[Split]:
        """Yield balanced folds of whole units, reassigned in each repeat."""
        n_folds = self._resolve_n_splits(int(unit.max()) + 1, owner, noun)
        for repeat in range(self._repeat_count):
            fold = assign_folds(unit, n_folds, self._make_rng(repeat), stratum)
            yield from iter_fold_splits(fold, n_folds)

    def _format_folds(self, description: dict[str, Any]) -> str:
        """Format the fold count, the repeats and the stratification."""
        repeats, stratify = self._repeat_count, description.get("stratify")
        text = f"{description['n_splits'] // repeats:,} folds"
        text += f", {repeats} times over" if repeats > 1 else ""
        return f"{text}, stratified by {stratify!r}" if stratify else text

    def _iter_splits(self, X: pd.DataFrame) -> Iterator[Split]:
        raise NotImplementedError

    def _describe_settings(self, X: pd.DataFrame) -> dict[str, Any]:
        """Return the subclass's entries of `describe`."""
        return {}

    def _hash_settings(self) -> dict[str, str]:
        """Return digests of the settings that `repr` does not identify."""
        return {}

    def _iter_valid_splits(self, X: pd.DataFrame) -> Iterator[Split]:
        for number, (train, test) in enumerate(self._iter_splits(X), start=1):
            if not len(train) or not len(test):
                side = "test" if len(train) else "training"
                raise InfeasibleSplitError(
                    f"Split {number} of the {self.name} folds has no {side} rows out of {len(X):,}."
                )
            yield train, test

    def _list_candidates(self) -> dict[str, Sequence[Any]]:
        settings = self.get_params(deep=False)
        return {name: list_candidate_values(name, value) for name, value in settings.items()}

    def _add_remedies(self, error: InfeasibleSplitError, X: pd.DataFrame) -> InfeasibleSplitError:
        def count_training_rows(remedy: Remedy) -> int:
            try:
                return self.apply_remedy(remedy).count_min_training_rows(X)
            except InputError:
                return 0

        remedies = find_remedies(self._list_candidates(), count_training_rows)
        if not remedies and count_training_rows({"n_splits": 1}):
            remedies = [{"n_splits": 1}]
        return InfeasibleSplitError(error.problem, remedies)

    def _make_inner_splitter(self, n_splits: int) -> Splitter:
        """Return the splitter for inner loops, with `n_splits` folds and one repeat."""
        single_repeat = {"n_repeats": 1} if hasattr(self, "n_repeats") else {}
        return self.replace(n_splits=n_splits, **single_repeat)

    def _make_inner_splits(self, X: pd.DataFrame, max_splits: int | None) -> list[Split]:
        """Return the largest feasible number of splits up to `max_splits`, or none."""
        for count in range(self._inner_fold_count if max_splits is None else max_splits, 1, -1):
            try:
                return list(self._make_inner_splitter(count)._iter_valid_splits(X))
            except InfeasibleSplitError:
                continue
        return []

    def _make_validation_split(self, X: pd.DataFrame, fraction: float) -> Split | None:
        """Return one split that tests about `fraction` of the rows, or None if infeasible."""
        splits = self._make_inner_splits(X, max(2, round(1 / fraction)))
        return min(splits, key=lambda split: abs(len(split[1]) / len(X) - fraction), default=None)

    def _attach_groups(self, X: Any, groups: Any) -> Any:
        """Return `X` with each of `columns` that it lacks taken from `groups`."""
        names = [] if X is None else getattr(X, "columns", range(_count_columns(X)))
        missing = [name for name in self.columns if name not in names]
        if groups is None or not missing:
            return X
        values = pd.DataFrame(groups.to_pandas() if hasattr(groups, "to_pandas") else groups)
        values = values[missing] if set(missing) <= set(values) else values
        expected = (len(values) if X is None else _count_rows(X), len(missing))
        if values.shape != expected:
            raise InputError(
                f"groups has shape {values.shape}, but {self!r} needs {expected}: a row for each "
                f"row of X, and a column for each of {missing}."
            )
        values = values.set_axis(missing, axis=1).reset_index(drop=True)
        if len(missing) == len(self.columns):
            return values
        frame = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        return pd.concat([frame.reset_index(drop=True), values], axis=1)

    def _validate_frame(self, X: Any) -> pd.DataFrame:
        """Convert `X` to a non-empty DataFrame that has each of `columns` exactly once."""
        if not isinstance(X, pd.DataFrame):
            X = X.to_pandas() if hasattr(X, "to_pandas") else self._convert_array(X)
        if any(name in _ARGUMENTS and name not in X for name in self.columns):
            raise InputError(f"{self!r} names no column. Name one, or pass groups= to split.")
        require_names(self.columns, X.columns)
        for name in self.columns:
            if not isinstance(X.columns.get_loc(name), Integral):
                raise InputError(f"Several columns are named {name!r}. Rename all but one.")
        if not len(X):
            raise InfeasibleSplitError("Cannot make folds: the table has no rows.")
        return X

    def _convert_array(self, X: Any) -> pd.DataFrame:
        if any(isinstance(name, str) and name not in _ARGUMENTS for name in self.columns):
            raise InputError(
                f"{self!r} reads {self.columns} by name, but got a {type(X).__name__}. "
                "Pass a DataFrame that has those columns, or pass their values as groups=."
            )
        if hasattr(X, "tocsr"):
            return pd.DataFrame(index=range(X.shape[0]))
        return pd.DataFrame(np.reshape(X, (len(X), -1)) if getattr(X, "ndim", 0) > 2 else X)


def _count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _count_columns(X: Any) -> int:
    return X.shape[1] if getattr(X, "ndim", 0) == 2 else 0
