"""The scripts of ordinal and multinomial fits give the coefficient table's estimates."""

import runpy
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench.export import build_scripts
from workbench.results.formatting import label_rows

LABELS = ['say "no"', "größer", "3", "$top"]
FORMULA = "y ~ age + hinge(age, 40) + kind * dose + year + I(2 * dose)"
CASES = {
    "ordinal": (f"{FORMULA} + offset(dose / 2)", {"family": "ordinal"}),
    "multinomial": (FORMULA, {"family": "multinomial"}),
    "weighted_ordinal": (FORMULA, {"family": "ordinal", "weights": "weight"}),
    "weighted_multinomial": (FORMULA, {"family": "multinomial", "weights": "weight"}),
}


def export_case(case):
    """Return the scripts, and the coefficient table by name."""
    rng, (formula, options) = np.random.default_rng(0), CASES[case]
    table = pd.DataFrame({"age": rng.uniform(18, 90, 300), "dose": rng.normal(size=300)})
    codes = np.digitize(table["age"] / 30 + table["dose"] + rng.logistic(size=300), [0, 2, 3])
    table = table.assign(
        y=pd.Categorical.from_codes(codes, LABELS, ordered=True),
        kind=rng.choice(["a", "b", "c"], 300),
        year=rng.integers(1990, 2020, 300),
        weight=rng.uniform(0.5, 2, 300),
    )
    study = wb.Study(table, formula, jobs=1, **options)
    coefficients = wb.coefficients(study).coefficients
    expected = coefficients.set_axis(label_rows(coefficients)).dropna(subset="estimate")
    return build_scripts(study, study.formula_text, study.fit("hypothesis")), expected


def assert_same_coefficients(actual, expected):
    assert sorted(actual.index) == sorted(expected.index)
    # The programs use BFGS or numerical derivatives, on columns that are not centred.
    assert ((actual - expected["estimate"]).abs() / expected["se"]).max() < 0.002


@pytest.mark.parametrize("case", ["ordinal", "multinomial"])
def test_statsmodels_reproduces_the_estimates(tmp_path, case):
    scripts, expected = export_case(case)
    (path := tmp_path / "refit.py").write_text(scripts["refit_statsmodels.py"], encoding="utf-8")
    assert_same_coefficients(runpy.run_path(str(path))["coefficients"], expected)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="Rscript is not installed")
@pytest.mark.parametrize("case", CASES)
def test_r_reproduces_the_estimates(tmp_path, case):
    scripts, expected = export_case(case)
    output = (
        'writeLines(enc2utf8(paste(coefficients, names(coefficients))), "out", useBytes = TRUE)'
    )
    (tmp_path / "refit.R").write_text(f"{scripts['refit.R']}{output}\n", encoding="utf-8")
    subprocess.run(["Rscript", "refit.R"], cwd=tmp_path, check=True, stdout=subprocess.DEVNULL)
    rows = (line.split(" ", 1) for line in (tmp_path / "out").read_text("utf-8").splitlines())
    assert_same_coefficients(pd.Series({name: float(value) for value, name in rows}), expected)


def test_weights_reach_stata_and_omit_the_statsmodels_script():
    scripts = export_case("weighted_multinomial")[0]
    assert sorted(scripts) == ["refit.R", "refit.do"]
    assert "\nmlogit y c.age " in scripts["refit.do"]
    command = "".join(scripts["refit.do"].replace("///", "").split())
    assert command.endswith("[pweight=weight],baseoutcome(1)")
