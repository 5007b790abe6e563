"""Scripts for shares, overdispersed counts and amounts give the coefficient table's estimates."""

import numpy as np
import pytest

import workbench as wb
from benchmarks.family_calibration import CASES, simulate_table
from workbench.export import build_scripts

STATA_OPTIONS = {
    "share": "family(binomial) link(logit)",
    "cbind": "[pweight = trials], family(binomial)",
    "negative_binomial": "family(nbinomial `=1/",
    "gamma": "family(gamma) link(log)",
    "tweedie": None,
}


def build_case(case, rhs):
    table, outcome = simulate_table(case, 20, 10, np.random.default_rng(0))
    study = wb.Study(table, f"{outcome} ~ {rhs}", family=CASES[case][0], jobs=1)
    return study, build_scripts(study, study.formula_text, study.fit("hypothesis"))


@pytest.mark.parametrize("rhs", ["x + z", "x | group"])
@pytest.mark.parametrize("case", STATA_OPTIONS)
def test_statsmodels_reproduces_the_coefficients(case, rhs):
    (study, scripts), namespace = build_case(case, rhs), {}
    exec(scripts["refit_statsmodels.py"], namespace)
    expected = wb.coefficients(study).coefficients.set_index("term")["estimate"]
    assert namespace["coefficients"].to_dict() == pytest.approx(expected.to_dict(), abs=1e-4)
    if options := STATA_OPTIONS[case]:
        assert options in " ".join(scripts["refit.do"].replace("///", "").split())
    else:
        assert "refit.do" not in scripts


@pytest.mark.parametrize(
    ("case", "function"), [("cbind", "lme4::glmer"), ("gamma", "glmmTMB::glmmTMB"), ("share", None)]
)
def test_a_mixed_model_is_exported_only_to_a_program_with_its_likelihood(case, function):
    scripts = build_case(case, "x + (1 | group)")[1]
    assert list(scripts) == ["refit.R"] * bool(function)
    assert not function or function in scripts["refit.R"]
