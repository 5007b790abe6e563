"""Deduplication of the warnings of a result."""

import pandas as pd

from workbench import Study
from workbench.results.base import Result


def test_a_warning_on_all_rows_is_kept_beside_the_same_warning_in_a_fold():
    study = Study(pd.DataFrame({"x": range(30), "y": [0.5, 1.5, 4.0] * 10}), "y ~ x", jobs=1)
    warning = "The fit did not converge."
    in_fold = f"In fold 2 of 5: {warning}"
    result = Result(study=study, warnings=(warning, in_fold, f"hypothesis, refit: {in_fold}"))
    assert result.collect_warnings() == [*study.warnings, warning, f"hypothesis, refit: {in_fold}"]
