"""After an interrupt, a long step repeats none of the tasks that had finished."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from cv_schemes import GroupFolds
from cv_schemes.optimism import GroupCovariance
from model_zoo import Linear
from workbench.execution import executor

STEPS = {
    "curves": partial(wb.interaction, treatment="age", moderator="income", cross_checks=False),
    "errors": partial(wb.covariance_optimism, models={"spline": Linear("cr(age, 3)")}, draws=4),
}


@pytest.fixture
def make_study(make_pupils):
    table = make_pupils(schools=12)

    def make(cache):
        dependence = [GroupFolds("school", n_splits=2)]
        return wb.Study(table, "score ~ age * income + sex", dependence, jobs=1, cache=cache)

    return make


@pytest.mark.parametrize("field", STEPS)
def test_a_second_run_repeats_no_finished_task(field, make_study, tmp_path, monkeypatch):
    run_task, counts = executor._run_task, {"finished": 0, "limit": np.inf}

    def run_until_limit(*arguments):
        if counts["finished"] == counts["limit"]:
            raise KeyboardInterrupt
        counts["finished"] += 1
        return run_task(*arguments)

    monkeypatch.setattr(executor, "_run_task", run_until_limit)
    expected = getattr(STEPS[field](make_study(False)), field)
    task_count = counts["finished"]
    counts.update(finished=0, limit=task_count - 2)
    with pytest.raises(KeyboardInterrupt):
        STEPS[field](make_study(tmp_path))
    counts["limit"] = np.inf
    actual = getattr(STEPS[field](make_study(tmp_path)), field)
    assert counts["finished"] == task_count
    pd.testing.assert_frame_equal(actual, expected)


def test_other_options_do_not_read_the_cached_results(make_study, tmp_path):
    study = make_study(tmp_path)
    changes = {
        "curves": [{}, {"absorb": "school"}, {"bandwidth": 9.0}],
        "errors": [{"covariance": GroupCovariance(study.X["school"], 1, s)} for s in (0.2, 0.6)],
    }
    for field, settings in changes.items():
        for options in settings:
            cached, fresh = (STEPS[field](s, **options) for s in (study, make_study(False)))
            pd.testing.assert_frame_equal(getattr(cached, field), getattr(fresh, field))
