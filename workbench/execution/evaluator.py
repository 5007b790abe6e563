"""Fits of models to splits, run as parallel tasks and cached."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from cv_schemes.scoring.metrics import HeldOut, HeldOutEffects
from cv_schemes.scoring.within import find_new_levels
from cv_schemes.typing import FloatArray, Split
from model_zoo.cross_validation import Fold
from model_zoo.diagnostics import Diagnostic
from model_zoo.formula import Formula
from model_zoo.linear.formula_effects import build_effects_model, encode_absorbed
from model_zoo.memoization import memoize_fits
from model_zoo.preprocessing.imputation import compute_imputation_values, fill_missing
from model_zoo.subtasks import map_subtasks
from workbench.execution.cache import DiskCache
from workbench.execution.executor import TaskExecutor
from workbench.execution.keys import compute_digest, serialize_params

# Fits of third-party code stay in this process: a study's own model in memory, any other nowhere.
UNCACHEABLE_PREFIX = "local-"
SINGLE_USE_PREFIX = f"{UNCACHEABLE_PREFIX}once-"
MAX_LISTED_FOLDS = 8
# On a larger table the libraries do most of the work without the interpreter lock, so threads
# serve as well as processes and need no copy of the table.
MAX_COPIED_CELL_COUNT = 2_000_000

FitRequest = tuple[Split | None, Any]
"""A split and an estimator. With no split, the model is fitted to all rows and kept."""


@dataclass(frozen=True)
class TaskData:
    """The table that every task reads. `incomplete` columns are imputed inside each fold."""

    X: pd.DataFrame
    y: FloatArray
    w: FloatArray
    incomplete: list[str]

    def make_fold(self, split: Split | None) -> Fold:
        """Return the imputed training and test data of `split`; with None, all rows train."""
        if split is None:
            fold = Fold(self.X, self.y, self.w, self.X.iloc[:0])
        else:
            fold = Fold.from_split(self.X, self.y, self.w, *split)
        fill_values = compute_imputation_values(fold.X, self.incomplete, fold.w, strict=False)
        X, X_test = fill_missing(fold.X, fill_values), fill_missing(fold.X_test, fill_values)
        return Fold(X, fold.y, fold.w, X_test)


@dataclass(frozen=True)
class FoldFit:
    """The outputs of one model on one split, or the fitted `model` on all rows."""

    seconds: float = 0.0
    predicted: FloatArray = field(default_factory=lambda: np.empty(0))
    conditional: FloatArray | None = None
    diagnostics: Sequence[Diagnostic] = ()
    unusual: Mapping[str, int] = field(default_factory=dict)
    details: Any = None
    model: Any = None
    error: Exception | None = None


@dataclass(frozen=True)
class Evaluation:
    """One model over all splits.

    Attributes
    ----------
    estimator
        Unfitted.
    held_out : HeldOut or None
        The out-of-fold predictions; None if any fold failed.
    failure : str or None
        The first fold's error.
    seconds : float
        The total time of the fits.
    fold_diagnostics, details : list
        Each fold's ``diagnostics_`` and ``details_``.
    unusual_counts : dict of str to int
        The number of test rows unlike their training rows, by reason.
    """

    estimator: Any
    held_out: HeldOut | None
    failure: str | None
    seconds: float
    fold_diagnostics: list[Sequence[Diagnostic]]
    unusual_counts: dict[str, int]
    details: list[Any]

    @classmethod
    def from_fits(
        cls,
        estimator: Any,
        splits: Sequence[Split],
        fits: Sequence[FoldFit],
        effects: HeldOutEffects | None = None,
    ) -> Evaluation:
        """Combine the `fits` of `estimator`, one for each of `splits`, with `effects`."""
        conditional = [fit.conditional for fit in fits]
        held_out = HeldOut.gather(splits, [fit.predicted for fit in fits], conditional)
        failures = [f"fold {k + 1}: {fit.error}" for k, fit in enumerate(fits) if fit.error]
        return cls(
            estimator=estimator,
            held_out=None if failures else replace(held_out, effects=effects),
            failure=failures[0] if failures else None,
            seconds=sum(fit.seconds for fit in fits),
            fold_diagnostics=[fit.diagnostics for fit in fits],
            unusual_counts=dict(sum((Counter(fit.unusual) for fit in fits), Counter())),
            details=[fit.details for fit in fits],
        )

    def describe_notes(self, exclude: Sequence[Diagnostic] = ()) -> list[str]:
        """Prefix each note with its fold numbers, from 1. Omit the conditions of `exclude`."""
        excluded_keys = {item.group_key for item in exclude}
        groups: dict[Any, dict[int, str]] = {}
        for number, diagnostics in enumerate(self.fold_diagnostics, start=1):
            for item in diagnostics:
                if item.group_key not in excluded_keys:
                    groups.setdefault(item.group_key, {}).setdefault(number, item.message)
        return [_format_fold_note(notes, len(self.fold_diagnostics)) for notes in groups.values()]


class Evaluator:
    """Runs fits and other tasks on one dataset, unless their results are in memory or on disk.

    Parameters
    ----------
    data : TaskData
    executor : TaskExecutor
    cache : DiskCache or None
    """

    def __init__(self, data: TaskData, executor: TaskExecutor, cache: DiskCache | None) -> None:
        self.data, self.executor = data, executor
        self._disk_cache = cache if executor.has_same_code else None
        self._memory_cache: dict[str, Any] = {}
        self._data_digest = compute_digest(data.X, data.y, data.w)
        self._queued_requests: list[FitRequest] = []

    def queue_fits(self, estimators: Iterable[Any], splits: Sequence[Split]) -> None:
        """Append fits that a later call needs to the next batch, so that fewer cores idle."""
        # Without a stable key, a result could not be found again.
        reusable = (e for e in estimators if not _make_key("", e).startswith(SINGLE_USE_PREFIX))
        self._queued_requests += [(split, estimator) for estimator in reusable for split in splits]

    def evaluate(
        self,
        estimators: dict[str, Any],
        splits: Sequence[Split],
        scheme_name: str,
        also_fit: Iterable[Any] = (),
        formula: Formula | None = None,
        family: str = "gaussian",
    ) -> dict[str, Evaluation]:
        """Fit each estimator to each split, and predict the test rows.

        Parameters
        ----------
        estimators : dict of str to estimator
        splits : list of (train, test)
        scheme_name : str
            Shown as progress.
        also_fit : list of estimators
            Fitted to all rows in the same batch, for a later call of `fit`.
        formula : Formula, optional
            If it has absorbed effects, the predictions carry the reference of the within score.
        family : str
            The family of that reference.

        Returns
        -------
        dict of str to Evaluation
        """
        full_requests = [(None, estimator) for estimator in also_fit]
        references = [build_effects_model(formula, family)] if formula and formula.absorbed else []
        models = [*references, *estimators.values()]
        requests = [(split, estimator) for estimator in models for split in splits]
        names = ", ".join(estimators) if len(estimators) <= 4 else f"{len(estimators)} models"
        label = f"Fitting {names} in {scheme_name} folds"
        label += ", and in other schemes" * bool(self._queued_requests)
        fits = iter(self._run_fits([*full_requests, *requests], label)[len(full_requests) :])
        effects = None
        if formula and references:
            reference = Evaluation.from_fits(references[0], splits, [next(fits) for _ in splits])
            if reference.held_out is not None:
                new_levels = find_new_levels(encode_absorbed(formula, self.data.X), splits)
                effects = HeldOutEffects.from_held_out(reference.held_out, new_levels)
        return {
            name: Evaluation.from_fits(estimator, splits, [next(fits) for _ in splits], effects)
            for name, estimator in estimators.items()
        }

    def fit(self, estimator: Any, name: str) -> Any:
        """Return a copy of `estimator` fitted to all rows. `name` is shown as progress."""
        [fit] = self._run_fits([(None, estimator)], f"Fitting {name} to all rows")
        if fit.error:
            raise fit.error
        return fit.model

    def has_fit(self, split: Split, estimator: Any) -> bool:
        """Return whether the fit of `estimator` to `split` is in memory."""
        return _make_key(compute_digest(self._data_digest, *split), estimator) in self._memory_cache

    def map_cached(
        self,
        function: Callable[[TaskData, Any], Any],
        items: Sequence[Any],
        label: str,
        params: Sequence[Any],
    ) -> list[Any]:
        """Return ``function(data, item)`` for each of `items`, cached by its entry in `params`."""
        digest = compute_digest(self._data_digest, function.__module__, function.__qualname__)
        keys = [_make_key(digest, item_params) for item_params in params]
        tasks = {k: item for k, item in zip(keys, items, strict=True) if not self._load_result(k)}
        task_keys = list(tasks)

        def on_result(index: int, result: Any) -> None:
            self._store_result(task_keys[index], result, persist=True)

        items, use_processes = list(tasks.values()), self._is_copyable(task_keys)
        self.executor.run_tasks(function, items, label, on_result, self.data, (), use_processes)
        return self._get_results(keys)

    def _run_fits(self, requests: Sequence[FitRequest], label: str) -> list[FoldFit]:
        """Return one fit per request. Those on one split form one task, and share memoised work."""
        request_count = len(requests)
        requests, self._queued_requests = [*requests, *self._queued_requests], []
        splits = {id(split): split for split, _ in requests}
        digests = {k: compute_digest(self._data_digest, *(v or ())) for k, v in splits.items()}
        keys, kinds = [], {}
        tasks: dict[str, tuple[Split | None, dict[str, Any]]] = {}
        for split, estimator in requests:
            digest = digests[id(split)]
            keys.append(key := _make_key(digest, estimator))
            if not self._load_result(key):
                tasks.setdefault(digest, (split, {}))[1][key] = estimator
                kinds[key] = type(estimator).__name__

        def on_result(_: int, fits: dict[str, FoldFit]) -> None:
            for key, fit in fits.items():
                self._store_result(key, fit, persist=not fit.error)
                self.executor.eta_estimator.record_fit(kinds[key], fit.seconds)

        items, fit_kinds = list(tasks.values()), list(kinds.values())
        self.executor.run_tasks(
            _fit_split, items, label, on_result, self.data, fit_kinds, self._is_copyable(kinds)
        )
        return self._get_results(keys[:request_count])

    def _is_copyable(self, keys: Iterable[str]) -> bool:
        """Whether the table is small, and no task runs third-party code, which may have state."""
        is_small = self.data.X.size <= MAX_COPIED_CELL_COUNT
        return is_small and not any(key.startswith(UNCACHEABLE_PREFIX) for key in keys)

    def _load_result(self, key: str) -> bool:
        """Return whether `key` is in memory, after trying to load it from disk."""
        memory, disk = self._memory_cache, self._disk_cache
        if key not in memory and disk and (value := disk.get(key)) is not None:
            memory[key] = value
        return key in memory

    def _store_result(self, key: str, value: Any, persist: bool) -> None:
        self._memory_cache[key] = value
        if self._disk_cache and persist and not key.startswith(UNCACHEABLE_PREFIX):
            self._disk_cache.put(key, value)

    def _get_results(self, keys: list[str]) -> list[Any]:
        memory = self._memory_cache
        return [memory.pop(k) if k.startswith(SINGLE_USE_PREFIX) else memory[k] for k in keys]


def _make_key(digest: str, params: Any) -> str:
    """Return a cache key; a single-use one for third-party code, which may change undetected."""
    with suppress(TypeError):
        return compute_digest(digest, serialize_params(params))
    with suppress(TypeError):
        return UNCACHEABLE_PREFIX + compute_digest(digest, serialize_params(params, is_local=True))
    return SINGLE_USE_PREFIX + uuid4().hex


def _format_fold_note(notes: dict[int, str], fold_count: int) -> str:
    first, text = next(iter(notes.items()))
    numbers = ", ".join(map(str, list(notes)[:MAX_LISTED_FOLDS]))
    if len(notes) > MAX_LISTED_FOLDS:
        numbers += f" and {len(notes) - MAX_LISTED_FOLDS:,} more"
    folds = f"fold{'s' * (len(notes) > 1)} {numbers} of {fold_count:,}"
    if len(notes) == fold_count > 1:
        folds = f"all {fold_count:,} folds"
    source = f" (figures from fold {first})" if len(set(notes.values())) > 1 else ""
    return f"In {folds}{source}: {text}"


def _fit_split(data: TaskData, task: tuple[Split | None, dict[str, Any]]) -> dict[str, FoldFit]:
    split, estimators = task
    fold = data.make_fold(split)

    def time_fit(estimator: Any) -> FoldFit:
        # Memoised work counts too, so that a model's time does not depend on the others.
        start = time.perf_counter() + memo.saved_seconds
        try:
            outputs = _fit_estimator(fold, estimator, is_full_fit=split is None)
        except Exception as error:  # One model's failure must not end the run.
            outputs = {"error": error.with_traceback(None)}
        return FoldFit(seconds=time.perf_counter() + memo.saved_seconds - start, **outputs)

    with memoize_fits() as memo:
        return dict(zip(estimators, map_subtasks(time_fit, list(estimators.values())), strict=True))


def _fit_estimator(fold: Fold, estimator: Any, is_full_fit: bool) -> dict[str, Any]:
    model = fold.fit(estimator)
    if is_full_fit:
        return {"model": model}
    return {
        "predicted": fold.predict(model),
        "conditional": fold.predict_conditional(model),
        "diagnostics": getattr(model, "diagnostics_", ()),
        "unusual": model.unusual(fold.X_test) if hasattr(model, "unusual") else {},
        "details": getattr(model, "details_", None),
    }
