"""`Study`: the facade over a configuration, a dataset, schemes and an evaluator."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow

from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from cv_schemes.scoring import Scorer
from cv_schemes.scoring.losses import LossFunction
from cv_schemes.splitters import Splitter
from cv_schemes.splitters.base import check_count
from cv_schemes.splitters.survey import apply_strata
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.classes import check_class_formula
from model_zoo.diagnostics import format_names
from model_zoo.formula import Formula
from model_zoo.formula.levels import format_level
from model_zoo.linear.held_out import absorb_held_out_factors
from model_zoo.stacking.library import name_estimators
from workbench.encoding import escape_unencodable
from workbench.execution.cache import DiskCache
from workbench.execution.evaluator import Evaluation, Evaluator, TaskData
from workbench.execution.executor import TaskExecutor
from workbench.reading import read
from workbench.reading.gis import is_geodataframe
from workbench.reading.options import as_list
from workbench.study.block_size import resolve_block_sizes
from workbench.study.columns import list_dependence
from workbench.study.config import DEFAULT_MAX_TERMS, StudyConfig
from workbench.study.dataset import build_dataset, parse_table
from workbench.study.declaration import declare_dependence
from workbench.study.features import attach_estimator, resolve_features
from workbench.study.focus import resolve_focus
from workbench.study.lagged_outcome import describe_forecast
from workbench.study.models import MODEL_NAMES, Models, build_estimators, build_named_model
from workbench.study.provenance import compute_selection_key, list_selection_warnings, read_table
from workbench.study.schemes import SchemeSet, apply_overrides, name_schemes
from workbench.study.tested_rows import describe_tested_rows


class Study:
    """A table, a regression, and how the rows are related. Every step takes one.

    Parameters
    ----------
    data : DataFrame or path
        A pandas or polars table, or any file that `read` accepts. Its columns are not copied,
        so do not edit a NumPy array that it wraps with `copy=False`.
    formula : str, optional
        Such as `"score ~ age + ses"`. Without it, give `outcome`.
    dependence : list of splitters
        How rows are related. Intervals and tests follow all of it.
    scheme : str, optional
        The prediction question, which outer folds and tuning follow. By default the first
        declared of group, time, matched, space, network, dyad and crossed; else random.
    family : str, optional
        "gaussian", "binomial" (also for a share), "poisson", "negative_binomial", "gamma",
        "tweedie", "ordinal" or "multinomial".
        By default binomial for an outcome with two values, ordinal for ordered categories,
        multinomial for other labels, and else Gaussian.
    weights, focus : str, optional
        The column of sampling weights, and the predictor or term whose effect is of interest.
    outcome : str, optional
        In place of `formula`, the column to predict. The formula is then linear in `features`.
    model : scikit-learn estimator, optional
        With `outcome`, the model named `hypothesis`: a regressor, or a classifier with
        `predict_proba`. It gets the features with their names, dtypes and missing values.
    features : list of str, optional
        By default every column but the outcome, the weights and the ids of groups, nodes and dyads.
    where : str, optional
        A condition in the formula's language, such as `"year >= 1990"`. Other rows are dropped.
    strata : str, optional
        The column of survey strata. The declared groups are the sampling units within them.
    models : list of str, optional
        The models that steps compare, in place of their own choice.
    metric : str or callable, optional
        The headline metric: a name, or a function `f(observed, predicted)` that returns one loss
        per row. It changes what is reported, and no fit.
    by : str, optional
        A column by which scores and marginal effects are broken down.
    folds, repeats, seed : int, optional
        If given, they replace each splitter's own. `folds="loo"` leaves out one unit at a time.
    impute : bool
        Keep rows with missing predictors, and fill those inside each fold. Coefficients, effects
        and tests use the complete rows only.
    positive : optional
        The level of a yes/no outcome that counts as 1.
    classes : list, optional
        The classes of an ordinal outcome, lowest first; of a multinomial one, the reference first.
    holdout : float, optional
        The fraction of units to withhold from every step but `open_holdout`.
    max_terms : int
        The maximum number of terms that the refit adds.
    max_distance : float, optional
        The periods, kilometres or hops that the score by distance should reach, with wider buffers.
    keep_terms : bool
        Forbid the refit to replace a term, as it does when `log(x)` takes the place of `x`.
    selected : dict, optional
        Marks the formula as chosen on these data: its nested `metric` and `estimate`.
    jobs : int, optional
        Cores to use; by default all.
    scheduler : str, optional
        The address of a Dask scheduler.
    cache : bool or path
        Keep finished fits on disk. They are always kept in memory.
    progress : bool
        Show progress on standard error.

    Attributes
    ----------
    config : StudyConfig
        The options, as a study file holds them.
    dataset : Dataset
        The typed rows that the study uses, and the counts of dropped rows.
    scheme_set : SchemeSet
        The schemes and their outer splits.
    evaluator : Evaluator
        Runs and caches the fits. The other attributes are read-only views of these four, and no
        step changes any.
    formula_text : str
        The formula as given, in its canonical spelling. In `formula`, a categorical term that the
        scheme holds out is absorbed. With `model`, both are linear in the features.

    Examples
    --------
    >>> from cv_schemes import GroupFolds
    >>> pupils = pd.DataFrame({"school": list("abcde") * 4, "age": range(20), "score": range(20)})
    >>> Study(pupils, "score ~ age", [GroupFolds("school")]).scheme_name
    'group'
    """

    _loss_function: LossFunction | None = None

    def __init__(
        self,
        data: Any,
        formula: str | None = None,
        dependence: Sequence[Splitter] | Splitter | None = (),
        scheme: str | None = None,
        family: str | None = None,
        weights: str | None = None,
        focus: str | None = None,
        *,
        outcome: str | None = None,
        model: Any = None,
        features: str | Iterable[str] | None = None,
        where: str | None = None,
        strata: str | None = None,
        models: Models | None = None,
        metric: str | LossFunction | None = None,
        by: str | None = None,
        folds: int | str | None = None,
        repeats: int | None = None,
        seed: int | None = None,
        impute: bool = False,
        positive: Any = None,
        classes: str | Iterable[Any] | None = None,
        holdout: float | None = None,
        max_terms: int = DEFAULT_MAX_TERMS,
        max_distance: float | None = None,
        keep_terms: bool = False,
        selected: dict[str, Any] | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        cache: bool | str | Path = False,
        progress: bool = False,
    ) -> None:
        keys = dict(locals())
        for name in ("self", "data", "dependence", "model", "models", "cache", "progress"):
            del keys[name]
        if features is not None and formula is not None:
            raise InputError("features goes with outcome. A formula names its own predictors.")
        if not isinstance(features, str | None):
            keys["features"] = list(map(str, features))
        if callable(metric):
            self._loss_function, keys["metric"] = metric, None
        if classes is not None:
            labels = [classes] if isinstance(classes, str) else as_list(classes)
            keys["classes"] = list(map(format_level, labels))
        self._initialize_parts(
            StudyConfig(**keys), data, dependence, model, models, cache, progress
        )

    @classmethod
    def from_config(
        cls,
        config: StudyConfig,
        table: pd.DataFrame | None = None,
        edges: pd.DataFrame | None = None,
        *,
        model: Any = None,
        cache: bool | str | Path = False,
        progress: bool = False,
        **keys: Any,
    ) -> Study:
        """Build the study that flags or a study file declare.

        Parameters
        ----------
        config : StudyConfig
            The options, from flags or from `StudyConfig.from_file`.
        table, edges : DataFrame, optional
            Used in place of the files `config.data` and `config.edges`.
        model, cache, progress
            As for `Study`.
        **keys
            Fields of `config` to override.

        Returns
        -------
        Study
        """
        config = config.replace_keys(keys)
        table, config, changes = read_table(config, table)
        table, dependence = declare_dependence(config, table, edges)
        study = cls.__new__(cls)
        models = as_list(config.models) or None
        study._initialize_parts(config, table, dependence, model, models, cache, progress)
        study.warnings += changes
        return study

    def _initialize_parts(
        self,
        config: StudyConfig,
        data: Any,
        dependence: Any,
        model: Any,
        models: Models | None,
        cache: bool | str | Path,
        progress: bool,
    ) -> None:
        self.config, self.seed = config, config.seed or 0
        self.max_terms = DEFAULT_MAX_TERMS if config.max_terms is None else config.max_terms
        self.models = [models] if isinstance(models, str) else models
        check_count("seed", self.seed, 0, 2**31 - 1)
        check_count("max_terms", self.max_terms, 0)
        self.declared_splitters = apply_overrides(dependence, config)
        stratified = apply_overrides(apply_strata(self.declared_splitters, config.strata), config)
        data = data.collect() if hasattr(data, "collect") else data
        # An estimator gets the user's own frame, which must have the study's columns.
        data = read(data) if is_geodataframe(data) else data
        config, table, feature_warnings = resolve_features(
            config, read(data), data, self.declared_splitters, model
        )
        self.config, self.user_estimator = config, None
        parsed = parse_table(table, stratified, config)
        if model is not None:
            parsed, self.user_estimator = attach_estimator(parsed, config, data, model)
        formula = parsed.all_rows.formula
        self.formula_text = str(formula)
        if (focus := config.focus) is not None:
            self.config = replace(config, focus=resolve_focus(focus, formula))
        models = name_estimators(self.models or [])
        require_names([m for m in models.values() if isinstance(m, str)], MODEL_NAMES, "model")

        schemes, primary_name = name_schemes(parsed.splitters, parsed.all_rows.X, config)
        self.dataset = build_dataset(parsed, schemes[primary_name], config.holdout, self.has_model)
        splitters, block_note = resolve_block_sizes(parsed.splitters, self.dataset)
        schemes, primary_name = name_schemes(splitters, parsed.all_rows.X, config)
        scheme_set = SchemeSet(list_dependence(splitters), schemes, primary_name, block_note)
        self.scheme_set = scheme_set.split_rows(self.X, self.dataset.outcome_sources)
        check_class_formula(formula, get_family(self.family))
        if not (self.scheme.is_shuffled or self.has_model or self.classes):
            kept = [self.focus, *self.imputed]
            absorbed = absorb_held_out_factors(formula, self.X, self.get_splits(), kept)
            self.dataset = self.dataset.replace_formula(absorbed)
        self.cache = DiskCache(None if cache is True else Path(cache)) if cache else None
        executor = TaskExecutor(config.jobs, config.scheduler, progress)
        self.evaluator = Evaluator(self.dataset.task_data, executor, self.cache)
        # Arrow keeps the memory of the parsed text, about 250 MB per ten million cells.
        pyarrow.default_memory_pool().release_unused()
        self.selected = config.selected or None
        if self.cache and not self.selected:
            self.selected = self.cache.get(compute_selection_key(self.y, formula))
        self.warnings = list_selection_warnings(self.selected)
        self.warnings += [*feature_warnings, *self.dataset.warnings, *self.scheme_set.warnings]
        if lagged := self.dataset.lagged_outcome:
            self.warnings += lagged.list_warnings(self.formula, self.scheme)
        if self.requested_metric:
            _ = self.scorer  # Raises before any fit if the metric does not apply.
        if focus is not None:
            _ = self.complete_cases  # Raises before any fit if too few rows are complete.

    @property
    def model(self) -> Any:
        """An unfitted copy of the user's estimator, or None."""
        return self.user_estimator and self.user_estimator.estimator

    @property
    def has_model(self) -> bool:
        """Whether the hypothesis is a user's estimator, even one that a study file only names."""
        return self.config.model is not None

    @property
    def features(self) -> list[str]:
        """The columns that the user's estimator gets; without one, the formula's predictors."""
        return as_list(self.config.features) if self.has_model else self.variables

    @property
    def subject(self) -> str:
        """What sentences call the hypothesis: "your model" or "your formula"."""
        return "your model" if self.has_model else "your formula"

    @property
    def description(self) -> str:
        """The hypothesis in one line: the formula, or the estimator and its outcome."""
        if not self.has_model:
            return self.formula_text
        class_name = str(self.config.model).partition("(")[0]
        return f"{class_name} for {self.config.outcome}, from {format_names(self.features)}"

    @property
    def focus(self) -> str | None:
        """The predictor column, or the text of the term, whose effect is of interest."""
        return self.config.focus

    @property
    def options(self) -> dict[str, Any]:
        """The options of individual steps."""
        return self.config.options

    @property
    def input_table(self) -> pd.DataFrame:
        """All rows and columns, as read."""
        return self.dataset.input

    @property
    def table(self) -> pd.DataFrame:
        """The used rows with every input column, unparsed, and with each `lag` and `diff`."""
        return self.dataset.table

    @property
    def formula(self) -> Formula:
        """The parsed formula."""
        return self.dataset.formula

    @property
    def outcome(self) -> str:
        """The formula's outcome."""
        assert self.formula.outcome is not None  # `parse_table` rejects a one-sided formula.
        return self.formula.outcome

    @property
    def outcome_label(self) -> str:
        """What `y` holds, in words: `outcome`, or "share of successes" for `cbind`."""
        if self.formula.response is None or not self.formula.has_trials:
            return self.outcome
        return f"share of {self.formula.response.options['successes']}"

    @property
    def variables(self) -> list[str]:
        """The formula's predictors."""
        return self.dataset.formula.variables

    @property
    def family(self) -> str:
        """The name of the outcome's family."""
        return self.dataset.family

    @property
    def model_family(self) -> str:
        """The `family` argument of a model that is fitted with the weights `w`."""
        return self.dataset.model_family

    @property
    def requested_metric(self) -> str | LossFunction | None:
        """The user's choice of headline metric, if any."""
        return self._loss_function or self.config.metric

    @property
    def classes(self) -> list[str]:
        """The label of each code in `y` if the outcome is ordinal or multinomial; else empty."""
        return self.dataset.classes

    @property
    def metric(self) -> str:
        """The name of the headline metric; by default, with absorbed effects, the within score."""
        return self.scorer.metrics[0]

    @property
    def X(self) -> pd.DataFrame:
        """The predictors and the splitters' columns, after imputation."""
        return self.dataset.X

    @property
    def y(self) -> FloatArray:
        """The outcome of each used row."""
        return self.dataset.y

    @property
    def w(self) -> FloatArray:
        """The weight of each used row, with mean 1. It includes the trials of `cbind`."""
        return self.dataset.w

    @property
    def sampling_weights(self) -> FloatArray:
        """`w` without the trials of `cbind`."""
        return self.dataset.sampling_weights

    @property
    def rows(self) -> IndexArray:
        """The index of each used row in `input_table`."""
        return self.dataset.rows

    @property
    def dropped(self) -> dict[str, int]:
        """The number of unused rows, by reason."""
        return self.dataset.dropped

    @property
    def imputed(self) -> dict[str, Any]:
        """The fill value of each incomplete column."""
        return self.dataset.imputed

    @property
    def dependence(self) -> list[Splitter]:
        """The splitters that intervals and tests follow."""
        return self.scheme_set.dependence

    @property
    def schemes(self) -> dict[str, Splitter]:
        """The schemes by name, shuffled folds first."""
        return self.scheme_set.splitters

    @property
    def scheme_name(self) -> str:
        """The name of the primary scheme."""
        return self.scheme_set.primary_name

    @property
    def block_size_note(self) -> str | None:
        """The report's sentence on how the size of spatial blocks was chosen."""
        return self.scheme_set.block_note

    @property
    def executor(self) -> TaskExecutor:
        """The executor of parallel tasks."""
        return self.evaluator.executor

    @property
    def variable_labels(self) -> dict[str, str]:
        """The label of each column that has one in a Stata, SPSS or haven file."""
        return dict(self.input_table.attrs.get("variable_labels", {}))

    @property
    def value_labels(self) -> dict[str, dict[str, str]]:
        """The label of each code, by column, for the labelled columns that stayed numbers."""
        return dict(self.input_table.attrs.get("number_labels", {}))

    @property
    def scheme(self) -> Splitter:
        """The primary scheme."""
        return self.schemes[self.scheme_name]

    @property
    def outline(self) -> str:
        """The row count, the family and the primary scheme in one line."""
        used = f"{len(self.y):,}" + (f" of {len(self.input_table):,}" if self.dropped else "")
        folds = f"{len(self.get_splits())} {self.scheme_name} folds"
        question = f"{self.get_question()}{describe_tested_rows(self)}"
        return f"{used} rows, {self.family} outcome, {folds}: {question}"

    @cached_property
    def scorer(self) -> Scorer:
        """The scorer of held-out predictions, whose intervals follow the dependence."""
        has_effects, metric = bool(self.formula.absorbed), self.requested_metric
        return Scorer(self.X, self.y, self.w, self.family, self.dependence, has_effects, metric)

    @cached_property
    def complete_cases(self) -> Study:
        """This study without the rows that hold an imputed value. Inference must use it.

        An imputed confounder is only partly controlled for, which biases the other coefficients.
        """
        if not self.imputed:
            return self
        study = copy(self)
        vars(study).pop("scorer", None)
        study.dataset = self.dataset.drop_incomplete_rows()
        study.scheme_set = self.scheme_set.split_rows(study.X, study.dataset.outcome_sources)
        study.evaluator = Evaluator(study.dataset.task_data, self.executor, self.cache)
        return study

    def expand_absorbed(self) -> Study:
        """Return this study with each absorbed factor as a categorical term, in the same folds."""
        if not self.formula.absorbed:
            return self
        study = copy(self)
        for name in ("scorer", "complete_cases"):
            vars(study).pop(name, None)
        study.dataset = self.dataset.replace_formula(self.formula.expand_absorbed())
        return study

    def get_splits(self, name: str | None = None) -> list[Split]:
        """Return the outer splits of the scheme `name`; by default, of the primary scheme."""
        name = name or self.scheme_name
        require_names([name], self.schemes, "scheme")
        return self.scheme_set.splits[name]

    def get_question(self, name: str | None = None) -> str:
        """Return what the scheme `name` predicts for; by default, the primary scheme."""
        cv, data = self.schemes[name or self.scheme_name], self.dataset
        return cv.question + describe_forecast(cv, self.formula, data.lags, data.lagged_outcome)

    def build_model(self, name: str, cv: Splitter | None = None) -> Any:
        """Return the unfitted model `name`, tuned in `cv`; by default, in the primary scheme."""
        return build_named_model(self, name, cv or self.scheme)

    def evaluate(
        self,
        models: Models,
        scheme: str | None = None,
        splits: Sequence[Split] | None = None,
        also_fit: Iterable[str] = (),
    ) -> dict[str, Evaluation]:
        """Compute out-of-fold predictions.

        Parameters
        ----------
        models : list or dict
            Names and estimators.
        scheme : str, optional
            Gives the outer splits and the inner folds for tuning. By default the primary scheme.
        splits : list of (train, test), optional
            Replaces the outer splits.
        also_fit : list of str
            Models that `fit` will be called for, so that they run in the same batch.

        Returns
        -------
        dict of str to Evaluation
        """
        name = scheme or self.scheme_name
        splits = self.get_splits(name) if splits is None else splits
        estimators = build_estimators(self, models, self.schemes[name])
        fitted = map(self.build_model, also_fit)
        return self.evaluator.evaluate(estimators, splits, name, fitted, self.formula, self.family)

    def fit(self, model: Any) -> Any:
        """Return `model`, a name or an estimator, fitted to all rows."""
        if isinstance(model, str):
            return self.evaluator.fit(self.build_model(model), model)
        return self.evaluator.fit(model, type(model).__name__)

    def map_tasks(
        self, function: Callable[[Any], Any], items: Iterable[Any], label: str
    ) -> list[Any]:
        """Return `function` of each of `items`, in parallel. `label` titles the progress bar."""
        results: dict[int, Any] = {}
        self.executor.run_tasks(function, list(items), label, results.__setitem__)
        return [results[index] for index in range(len(results))]

    def map_cached(
        self,
        function: Callable[[TaskData, Any], Any],
        items: Sequence[Any],
        label: str,
        keys: Sequence[Any] | None = None,
    ) -> list[Any]:
        """Compute ``function(data, item)`` for each item in parallel, and cache the results.

        Parameters
        ----------
        function : callable
            Takes the study's `TaskData` and an item.
        items : list
            The cache keys too, unless `keys` is given. `function` may then read nothing else.
        label : str
            The title of the progress bar.
        keys : list, optional
            One per item. With the study's data, formula, family, dependence and seed, it must
            determine the result.

        Returns
        -------
        list
        """
        identity = [label, str(self.formula), self.family, self.dependence, self.seed]
        keys = items if keys is None else [[identity, key] for key in keys]
        return self.evaluator.map_cached(function, items, label, keys)

    def __repr__(self) -> str:
        return escape_unencodable(f"Study({self.description}; {self.outline})")
