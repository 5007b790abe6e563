"""Which score answers which use of a model, and the setting for each use that was not scored."""

from collections.abc import Iterator

import pandas as pd

from cv_schemes.dependence.base import UnscoredUse
from cv_schemes.dependence.registry import build_dependences
from cv_schemes.setting_names import format_setting, use_setting_formatter
from workbench.study import Study
from workbench.study.setting_names import format_study_keyword

USE_COLUMNS = ["use", "scheme", "setting"]
# The common uses that need a further declaration, by the type of column that it reads.
UNDECLARED_USES = {
    "id": UnscoredUse("new groups", "group", ["COLUMN"]),
    "time": UnscoredUse("a forecast", "time", ["COLUMN"]),
    "number": UnscoredUse("a map", "targets", ["X", "Y"]),
}


@use_setting_formatter(format_study_keyword)
def tabulate_uses(study: Study) -> pd.DataFrame:
    """List the uses that the study's schemes score, and those that they do not.

    Parameters
    ----------
    study : Study

    Returns
    -------
    DataFrame
        Each ``use``, the ``scheme`` that scores it or None, and the ``setting`` that would make it
        the headline, or score it at all. The primary scheme comes first, with no setting.
    """
    records: list[tuple[str, str | None, str | None]] = []
    for name in dict.fromkeys([study.scheme_name, *study.schemes]):
        setting = None if name == study.scheme_name else format_setting("scheme", name)
        records.append((study.schemes[name].question.removeprefix("for "), name, setting))
    for item in _iter_unscored_uses(study):
        records.append((item.use, None, format_setting(item.setting, item.value)))
    return pd.DataFrame(records, columns=USE_COLUMNS, dtype=object).drop_duplicates("setting")


def describe_uses(uses: pd.DataFrame) -> str:
    """Return two short sentences from the result of `tabulate_uses`."""
    is_scored = uses["scheme"].notna()
    scored = [
        f"the {row.scheme} score for {row.use} ({row.setting or 'the headline'})"
        for row in uses[is_scored].itertuples()
    ]
    unscored = [f"{row.use} ({row.setting})" for row in uses[~is_scored].itertuples()]
    return f"Use {'; '.join(scored)}." + f" Not scored: {'; '.join(unscored)}." * bool(unscored)


def _iter_unscored_uses(study: Study) -> Iterator[UnscoredUse]:
    dependences = build_dependences(study.dependence, study.X)
    # Two declarations of the same columns, such as with and without targets, complement each other.
    for dependence in dependences:
        if sum(other.columns == dependence.columns for other in dependences) == 1:
            yield from dependence.list_unscored_uses()
    crossable = [cv for cv in study.schemes.values() if cv.is_auto_crossable]
    if len(crossable) > 1 and all(cv.part_count == 1 for cv in crossable):
        use = "rows that are new in two ways at once"
        yield UnscoredUse(use, "scheme", "crossed")
    declared_types = {dependence.column_type for dependence in dependences}
    yield from (use for kind, use in UNDECLARED_USES.items() if kind not in declared_types)
