"""Folds of whole groups."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.encoding import as_names, encode_groups, encode_strata
from cv_schemes.errors import InputError
from cv_schemes.splitters.base import GROUP_ARGUMENT, FoldCount, Splitter
from cv_schemes.splitters.layout import Axis, Layout
from cv_schemes.typing import IndexArray, Split

MAX_TICK_LABELS = 30
# English plurals are irregular and column names need not be nouns, so only these are inflected.
GROUP_NOUNS = frozenset(
    """animal city class classroom clinic cluster cohort community company country county customer
    day district family farm firm group hospital household individual industry item lake month
    municipality neighborhood neighbourhood participant patient person plot province pupil rater
    region respondent school site state station store student study subject survey teacher team
    tract transect unit user village wave week year""".split()  # noqa: SIM905
)


@dataclass(eq=False, repr=False)
class GroupFolds(Splitter):
    """Hold out whole groups, in folds with nearly equal numbers of rows.

    Use it to predict for schools, patients or countries that are not in the data. For two
    crossed factors, give one `GroupFolds` each to `CrossedFolds`.

    Parameters
    ----------
    group : str or list of str
        The column that names the group, or several that name it together. By default the
        `groups` argument of `split`.
    n_splits : int or "loo"
        The number of folds; "loo" leaves out one group at a time.
    stratify : str, optional
        A column whose levels are balanced across the folds. A number with more than 20
        values is cut at its quartiles.
    n_repeats : int
        How many times the groups are reassigned to folds.
    random_state : int
        The seed.

    Examples
    --------
    >>> pupils = pd.DataFrame({"school": list("aabbc")})
    >>> [test.tolist() for _, test in GroupFolds("school", n_splits=3).split(pupils)]
    [[0, 1], [2, 3], [4]]
    """

    name = "group"

    group: str | Sequence[str] = GROUP_ARGUMENT
    _: KW_ONLY
    n_splits: FoldCount = 5
    stratify: str | None = None
    n_repeats: int = 1
    random_state: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_column_names("stratify")
        if not as_names(self.group):
            raise InputError(f"group is {self.group!r}. Name the column that holds the groups.")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(as_names(self.group) + as_names(self.stratify)))

    @property
    def question(self) -> str:
        return format_group_question(self.group)

    def units(self, X: Any) -> IndexArray:
        return encode_groups(self._validate_frame(X), as_names(self.group))

    def format_method(self, description: dict[str, Any]) -> str:
        names = [name for name in self.columns if name != self.stratify] or self.columns
        groups = f"{description['units']:,} groups of {' and '.join(map(repr, names))}"
        return f"The {groups} were dealt into {self._format_folds(description)}."

    def build_layout(self, X: pd.DataFrame) -> Layout:
        unit, names = self.units(X), as_names(self.group)
        label = " x ".join(map(str, names))
        if unit.max() >= MAX_TICK_LABELS:
            return Layout(Axis(f"{label} (numbered in sorted order)", unit))
        levels = X[names].iloc[np.unique(unit, return_index=True)[1]].astype(str).to_numpy()
        return Layout(Axis(label, unit, tuple(" ".join(parts)[:20] for parts in levels)))

    def _iter_splits(self, X: pd.DataFrame) -> Iterator[Split]:
        unit, stratum = self.units(X), encode_strata(X, self.stratify)
        return self._iter_unit_splits(unit, repr(self.group), "group", stratum)

    def _describe_settings(self, X: pd.DataFrame) -> dict[str, Any]:
        return {"stratify": self.stratify, "n_repeats": self.n_repeats}


def format_group_question(group: str | Sequence[str]) -> str:
    """Format the `question` of a splitter that holds out groups.

    Parameters
    ----------
    group : str or sequence of str
        The group columns.

    Returns
    -------
    str

    Examples
    --------
    >>> format_group_question("country"), format_group_question("subject#")
    ('for countries not in the data', "for 'subject#' groups not in the data")
    """
    names = [str(name) for name in as_names(group)]
    word = names[0].lower().removesuffix("_id").removesuffix("_name")
    if len(names) > 1 or word not in GROUP_NOUNS:
        return f"for {' x '.join(map(repr, names))} groups not in the data"
    if word.endswith("y") and not word.endswith(("ay", "ey")):
        word = word[:-1] + "ie"
    return f"for {word}{'es' if word.endswith('s') else 's'} not in the data"
