"""The one list of options, from which the flags and the study file's keys are derived.

To add an option, add a field to `StudyConfig`. For use in Python, also add a keyword of the same
name to `Study`. This module imports no numerical library, so that ``--help`` is fast.
"""

# Each default is a `dataclasses.field`, which the linter cannot see through the helpers.
# ruff: noqa: RUF009

import tomllib
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cv_schemes.errors import InputError, require_names
from workbench.type_checks import format_type, matches_type

if TYPE_CHECKING:
    from workbench.study.study import Study

FORMAT = 1
DEFAULT_MAX_TERMS = 12
PATH_KEYS = ("data", "edges", "targets", "out")
STEP_SECTIONS = ("refit", "forest", "interaction", "effects")


def _define_option(
    section: str, metavar: str | None, help: str, parse: Any = None, **flag: Any
) -> Any:
    """Return a field with a flag: a switch if `metavar` is None. `flag` is for `click.Option`."""
    flag |= {"metavar": metavar, "help": help, "type": parse, "is_flag": not metavar}
    return field(default=None, metadata={"section": section, "flag": flag})


_study = partial(_define_option, "study")
_dependence = partial(_define_option, "dependence")
_reading = partial(_define_option, "reading")
_execution = partial(_define_option, "execution")
_refit, _forest, _interaction, _effects = (partial(_define_option, name) for name in STEP_SECTIONS)


def _parse_fold_count(text: str) -> int | str:
    if text != "loo" and not text.isdecimal():
        raise ValueError(f"{text!r} is neither a whole number nor loo.")
    return text if text == "loo" else int(text)


def _parse_numbers(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


@dataclass(frozen=True)
class StudyConfig:
    """The options of a study. None means unset, and a list may be written "a,b".

    Each field is a key of the study file, with hyphens for underscores. Its section says who reads
    it: `Study`, the declaration of dependence, `read`, the executor, or the command of that name.
    ``workbench COMMAND --help`` describes the fields that are not listed here.

    Attributes
    ----------
    data : str
        The path of the table; None if the study was given a DataFrame.
    model : str
        The description of the estimator that the study was given in Python. A file cannot hold
        the estimator itself.
    dependence : list of dict
        ``[[dependence]]`` tables: a splitter's ``kind`` and its constructor's arguments.
    value_codes : dict
        The codes behind value labels, for a saved copy of a Stata or SPSS table.
    selected : dict
        As for `Study`.
    record : dict
        The data's checksum and the library versions with which a saved study ran.
    """

    data: str | None = None
    formula: str | None = _study(
        "FORMULA", 'Your regression: "score ~ age + sex".', param_decls=["-f", "--formula"]
    )
    outcome: str | None = _study("COL", "In place of -f: the outcome, linear in the features.")
    features: str | list[str | list[str]] | None = _study(
        "A,B",
        "With --outcome, the predictors. Default: all but weights and ids. "
        "For `forest`, a variable or a set to test.",
        multiple=True,
    )
    model: str | None = None

    group: str | list[str] | list[list[str]] | None = _dependence(
        "COL",
        "Rows share a group; a,b names one by two columns. Repeat for crossed factors.",
        multiple=True,
    )
    stratify: str | None = _dependence("COL", "Balance this column over groups' or shuffled folds.")
    time: str | list[str] | None = _dependence(
        "COL", "Rows are ordered in time: one column, or parts such as year,month,day."
    )
    time_mode: str | None = _dependence("MODE", "forward (the default), rolling or blocked.")
    gap: str | float | None = _dependence(
        "SPAN", "Time left out between training and test rows: 2, or 14D."
    )
    horizon: str | float | None = _dependence("SPAN", "The length of each test window.")
    window: str | float | None = _dependence("SPAN", "How far a rolling training set reaches back.")
    label_end: str | None = _dependence("COL", "When each outcome is known; overlaps are purged.")
    coords: str | list[str] | None = _dependence(
        "X,Y", "Rows lie on a map. Longitude comes first. For a GIS file: geometry."
    )
    geographic: bool | None = _dependence(
        None, "Whether coordinates are degrees.", param_decls=["--geographic/--planar"]
    )
    block_size: float | None = _dependence(
        "SIZE", "Side of a spatial block; km for degrees. Default: from the residuals.", float
    )
    buffer: float | None = _dependence(
        "SIZE", "Leave out training rows this near to a test row.", float
    )
    clusters: int | None = _dependence("N", "Clusters of locations in place of blocks.", int)
    targets: str | None = _dependence("FILE", "The locations to be predicted. Needs --coords.")
    targets_layer: str | None = _dependence("NAME", "The layer of a GIS file of targets.")
    edges: str | None = _dependence("FILE", "Rows are nodes of this network. Needs --node.")
    node: str | None = _dependence("COL", "The column that holds each row's node id.")
    hops: int | None = _dependence("K", "Leave out training nodes this near to a test node.", int)
    max_distance: float | None = _dependence(
        "D", "Widen buffers until the score by distance reaches D periods, km or hops.", float
    )
    dyad: str | list[str] | None = _dependence("A,B", "Each row is a pair of these two ids.")
    dyad_unit: str | None = _dependence("UNIT", "Hold out pairs (the default) or nodes.")
    dependence: list[dict[str, Any]] | None = None

    scheme: str | None = _study(
        "NAME",
        "The prediction question: random, group, time, matched, space, network, dyad "
        "or crossed. Default: the first declared.",
    )
    where: str | None = _study("CONDITION", "Use only these rows: \"year >= 1990 & sex == 'f'\".")
    weights: str | None = _study("COL", "Sampling weights.")
    strata: str | None = _study("COL", "Survey strata; --group gives the sampling units in them.")
    family: str | None = _study(
        "F",
        "gaussian, binomial, poisson, negative_binomial, gamma, tweedie, ordinal or multinomial. "
        "Default: binomial for two values, ordinal or multinomial for labels, else gaussian.",
    )
    classes: str | list[str | int | float] | None = _study(
        "A,B,C",
        "The classes of an ordinal outcome, lowest first; of a multinomial one, the reference.",
        multiple=True,
    )
    positive: str | int | None = _study("LEVEL", "The level of a yes/no outcome that counts as 1.")
    focus: str | None = _study("TERM", "The variable or term whose effect you care about.")
    models: str | list[str] | None = _study("A,B", "The models to compare.")
    metric: str | None = _study(
        "NAME", "The headline score, such as rmse, mae, auc or bias. Default: r2 or d2."
    )
    by: str | None = _study("COL", "Also give the scores, or the effects, by this column.")
    folds: int | str | None = _study("K", "Number of folds, or loo. Default: 5.", _parse_fold_count)
    repeats: int | None = _study("N", "Deal the folds afresh this many times.", int)
    seed: int | None = _study("N", "Random seed. Default: 0.", int)
    impute: bool | None = _study(
        None, "Fill missing predictors inside the folds, and keep their rows."
    )
    max_terms: int | None = _study("N", "The most terms that the refit may add.", int)
    keep_terms: bool | None = _study(None, "Forbid the refit to replace a term of the formula.")
    holdout: float | None = _study(
        "SHARE", "Seal off this share of the units until `workbench holdout` opens them.", float
    )

    missing: str | list[str | float] | None = _reading(
        "A,B", "More codes that mean missing: -99,refused."
    )
    encoding: str | None = _reading("NAME", "A text file's encoding, such as cp1250.")
    separator: str | None = _reading("CHAR", "A text file's column separator.")
    decimal: str | None = _reading("CHAR", "The decimal mark: . or ,")
    dates: str | None = _reading("ORDER", "dmy, mdy or ymd.")
    sheet: str | int | None = _reading("NAME", "A workbook's sheet.")
    layer: str | None = _reading("NAME", "A GeoPackage's layer, or a shapefile in a zip archive.")
    crs: str | int | None = _reading("CODE", "The coordinate system, such as EPSG:27700.")
    letter_case: str | None = _reading("MODE", "keep or ignore: whether Kenya and kenya differ.")
    accounting: bool | None = _reading(None, "Read (12) and 12- as negative numbers.")
    header_row: int | None = _reading("N", "The file's row that holds the column names.", int)
    skip_rows: str | int | list[str | int] | None = _reading(
        "ROWS", "Rows that are not records: 2,7-9,Total."
    )
    keep_rows: str | int | list[str | int] | None = _reading(
        "ROWS", "Rows that are records, written like --skip-rows."
    )
    value_codes: dict[str, dict[str, float]] | None = None

    out: str | None = _execution("DIR", "The output directory. Default: a new one, named results.")
    jobs: int | None = _execution("N", "Cores to use. Default: all.", int)
    scheduler: str | None = _execution("ADDRESS", "Run on the Dask cluster at this address.")
    no_cache: bool | None = _execution(None, "Neither reuse nor keep finished fits.")
    quiet: bool | None = _execution(None, "Show no progress.")

    subsets: str | bool | list[list[str]] | None = _refit(
        "STAGES", "The gap as variables join: 'a,b;c', or all."
    )

    test: str | None = _forest("NAME", "The test to use in place of the default.")
    at: str | None = _forest(
        "WHERE", "Hold the other variables at their 'mean', or 'average' over them."
    )
    n_trees: int | None = _forest("N", "Trees per forest.", int)
    splits: int | None = _forest("N", "Splits for the permutation tests.", int)
    curves: bool | None = _forest(
        None, "Effect curves. Default: on.", param_decls=["--curves/--no-curves"]
    )
    level: float | None = _forest("P", "The bands' coverage. Default: 0.95.", float)

    treatment: str | None = _interaction("D", "The variable whose effect is estimated.")
    moderator: str | None = _interaction("X", "The variable that it may depend on.")
    bins: int | None = _interaction("N", "Bins of the moderator. Default: 3.", int)
    cutoffs: list[float] | None = _interaction("A,B", "The edges between the bins.", _parse_numbers)
    fully_moderated: bool | None = _interaction(
        None, "Let the controls' effects vary with the moderator too."
    )
    absorb: str | list[str] | None = _interaction(
        "COL", "A column of fixed effects.", multiple=True
    )
    bandwidth: float | None = _interaction("H", "The kernel's width. Default: tuned.", float)

    by_values: list[float] | None = _effects(
        "A,B", "Values of a numeric moderator. Default: five percentiles.", _parse_numbers
    )
    focus_values: list[float] | None = _effects(
        "A,B", "Values of a numeric focus at which to predict.", _parse_numbers
    )

    selected: dict[str, Any] | None = None
    record: dict[str, str | dict[str, str]] | None = None

    @classmethod
    def from_file(cls, path: str | Path) -> StudyConfig:
        """Read and validate a study file.

        Parameters
        ----------
        path : str or Path
            A TOML file. Paths in it are relative to its directory.

        Returns
        -------
        StudyConfig
        """
        path = Path(path)
        try:
            keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
            raise InputError(f"Cannot read the study file '{path}': {error}.") from error
        if (version := keys.pop("format", FORMAT)) != FORMAT:
            raise InputError(
                f"'{path}' has format = {version!r}, and this version reads format = {FORMAT}. "
                "Correct it, or upgrade honest-workbench."
            )
        # A study file may be untrusted, and a scheduler is sent the whole table.
        if "scheduler" in keys:
            raise InputError(f"'{path}' names a scheduler. Remove it, and give --scheduler.")
        require_names(map(format_key, keys), map(format_key, vars(cls())), "study file key")
        config = cls().replace_keys({key.replace("-", "_"): value for key, value in keys.items()})
        return config.map_paths(lambda name: str(path.parent / name))

    @property
    def options(self) -> dict[str, Any]:
        """The keys that are set and belong to one step, such as `treatment`."""
        return self.get_sections(*STEP_SECTIONS)

    def get_values(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the value of each field in `names` that is set."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def get_sections(self, *sections: str) -> dict[str, Any]:
        """Return the value of each field in `sections` that is set."""
        return self.get_values(get_flag_definitions(*sections))

    def replace_keys(self, keys: dict[str, Any]) -> StudyConfig:
        """Return a copy with new values, or raise `InputError` if a value has the wrong type.

        Parameters
        ----------
        keys : dict
            Values by field name.

        Returns
        -------
        StudyConfig
        """
        config = replace(self, **keys)
        for name, expected_type in typing.get_type_hints(StudyConfig).items():
            key, value = format_key(name), getattr(config, name)
            if not matches_type(value, expected_type):
                expected = format_type(expected_type)
                raise InputError(f"The setting '{key}' is {value!r}. It must be {expected}.")
            if name == "folds" and isinstance(value, str) and value != "loo":
                raise InputError(f"The setting 'folds' is {value!r}. It must be int or 'loo'.")
            # An unset shell variable gives "", and --time "" must not mean shuffled folds.
            if value == "" and name != "missing":
                raise InputError(f"The setting '{key}' is empty. Give it a value, or leave it out.")
        return config

    def map_paths(self, transform: Callable[[str], str]) -> StudyConfig:
        """Return a copy with `transform` applied to every path, in `dependence` tables too."""

        def map_table(table: dict[str, Any]) -> dict[str, Any]:
            paths = [key for key in ("graph", "targets") if isinstance(table.get(key), str)]
            parts = {key: map_table(part) for key, part in table.items() if isinstance(part, dict)}
            return table | {key: transform(table[key]) for key in paths} | parts

        paths: dict[str, Any] = {k: transform(v) for k, v in self.get_values(PATH_KEYS).items()}
        tables = self.dependence and list(map(map_table, self.dependence))
        return replace(self, **paths, dependence=tables)

    def build_study(self, table: Any = None, edges: Any = None, **keywords: Any) -> Study:
        """Return ``Study.from_config(self, table, edges, **keywords)``."""
        from workbench.study.study import Study

        return Study.from_config(self, table, edges, **keywords)


def get_flag_definitions(*sections: str) -> dict[str, dict[str, Any]]:
    """Return the `click.Option` arguments of each field in `sections`, by field name."""
    return {
        item.name: {"param_decls": [f"--{format_key(item.name)}"]} | item.metadata["flag"]
        for item in fields(StudyConfig)
        if item.metadata.get("section") in sections
    }


def format_key(name: str) -> str:
    """Return the study file's key for the field `name`."""
    return name.replace("_", "-")
