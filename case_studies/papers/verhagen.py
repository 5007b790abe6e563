"""Verhagen (2024), "Incorporating machine learning into sociological model-building"."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

import workbench as wb
from case_studies.result import CaseResult, beside, build_comparison_table, clone_study, get_score
from case_studies.simulators import mincer as wages
from case_studies.simulators.toy import GRANDCHILDREN_EFFECT, SLOPE_CHANGES
from model_zoo import Linear
from workbench.results.base import Chart, Table
from workbench.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRUE_SHAPES = {
    "I": "linear",
    "II": "+ experience squared",
    "III": "+ schooling knots",
    "IV": "+ all by sex",
}


def run_toy(study: Study) -> CaseResult:
    """Estimate the effect of grandchildren in `study` under three shapes for age and the refit."""
    result = wb.run(study)
    shapes = {
        "linear age": ("age", "-0.02"),
        "quadratic age": ("age + I(age**2)", "-0.68"),
        "the true hinges": (" + ".join(f"hinge(age, {knot})" for knot in SLOPE_CHANGES), "0.57"),
    }
    rows = []
    for label, (age, published) in shapes.items():
        model = study.fit(Linear(f"{age} + female + high_school + grandchildren"))
        effect = model.coef_[model.design_.names.index("grandchildren")]
        rows.append((f"Grandchildren, with {label}", published, effect))
    effects = result.focus.effects.set_index("model")["estimate"]
    rmse = partial(get_score, result.scores, "random", metric="rmse")
    rows += [
        ("Grandchildren, with the refit", "", effects["refit"]),
        ("RMSE with linear age", "1.417", rmse("hypothesis")),
        ("RMSE of boosted trees", "1.241", rmse("boosted")),
        ("RMSE of the refit (paper: the true hinges)", "1.222", rmse("refit")),
    ]
    remark = (
        f"Verhagen (2024), Tables 1 and 3. The true effect is {GRANDCHILDREN_EFFECT}. Each column "
        "comes from one draw of 900 people, in which the effect has a standard error of about 0.2."
    )
    return beside(result, remark, build_comparison_table(rows))


def run_mincer(study: Study) -> CaseResult:
    """Run `study` (form IV), and refit the linear formula on each of the four forms."""
    result = wb.run(study)
    rows = []
    for form, shape in TRUE_SHAPES.items():
        if form == "IV":
            search = result.refit
        else:
            table = wages.simulate_mincer(form, len(study.y))
            search = wb.refit(clone_study(study, table, wages.FORMULA))
        scores = [search.headline[model] for model in ("hypothesis", "benchmark", "refit")]
        rows.append((form, shape, *scores, len(search.ladder)))
    columns = ["form", "truth", "linear R²", "benchmark R²", "refit R²", "terms added"]
    remark = (
        "Verhagen (2024) finds that a flexible model matches the true equation in forms I to "
        "III, and beats all four hypothesised equations in form IV. His text gives no figures for "
        "this: see his Figure 6."
    )
    return beside(result, remark, pd.DataFrame(rows, columns=columns))


def run_house_prices(study: Study) -> CaseResult:
    """Score neighbourhood intercepts for known and for new neighbourhoods of `study`."""
    result = wb.run(study)
    r2 = partial(get_score, result.scores, metric="r2")
    rows = [
        ("Known neighbourhoods: R² of the formula", "", r2("random", "hypothesis")),
        ("Known neighbourhoods: R² with their intercepts", "0.84", r2("random", "mixed")),
        ("Known neighbourhoods: R² of boosted trees", "", r2("random", "boosted")),
        ("New neighbourhoods: R² of the formula", "", r2("group", "hypothesis")),
        ("New neighbourhoods: R² with the others' intercepts", "", r2("group", "mixed")),
        ("New neighbourhoods: R² of boosted trees", "", r2("group", "boosted")),
    ]
    [effects] = study.fit("mixed").group_effects().values()
    intercepts = effects.iloc[:, 0].sort_values()
    caption = "Each neighbourhood's random intercept, in log price."
    frame = pd.DataFrame({"neighbourhood": intercepts.index, "intercept": intercepts.to_numpy()})
    remark = (
        "Verhagen (2024) uses nearly 630,000 London sales, and adds the intercepts to a model of "
        "size and date alone. Ames stands in for London, with more predictors, so only the "
        "pattern is comparable. An intercept can help only where sales are known."
    )
    tables = {"intercepts": Table(caption, frame)}
    charts = {"intercepts": Chart(caption, partial(_draw_intercepts, frame), (7.0, 6.0))}
    figures = build_comparison_table(rows)
    return beside(result, remark, figures, extra_tables=tables, extra_charts=charts)


def _draw_intercepts(frame: pd.DataFrame, figure: Figure) -> None:
    axes = figure.subplots()
    axes.axvline(0, color="grey", linewidth=0.8)
    axes.plot(frame["intercept"], frame["neighbourhood"].str.replace("_", " "), "o")
    axes.set_xlabel("Intercept (log price)")


def run_party_identification(study: Study) -> CaseResult:
    """Compare the R² of boosted trees with the formula's in `study`, and then fit it as ordinal."""
    result = wb.run(study)
    r2 = partial(get_score, result.scores, metric="r2")
    shuffled = r2("random", "boosted") / r2("random", "hypothesis")
    by_wave = r2("group", "boosted") / r2("group", "hypothesis")
    settings = {"dependence": study.dependence, "family": "ordinal"}
    ordinal = clone_study(study, study.input_table, study.formula_text, **settings)
    d2 = partial(get_score, wb.compare_models(ordinal, ["hypothesis", "boosted"]).scores, "group")
    coefficients = wb.coefficients(ordinal)
    rows = [
        ("R² of boosted trees over the formula's, shuffled folds", "almost 2", shuffled),
        ("The same for waves not in the data", "", by_wave),
        ("Ordinal, new waves: deviance explained by the formula", "", d2("hypothesis", "d2")),
        ("Ordinal, new waves: deviance explained by boosted trees", "", d2("boosted", "d2")),
    ]
    remark = (
        "Verhagen (2024), Figure 10. In this extract, two rows in five repeat a respondent of "
        "the same wave, which inflates the trees' score under shuffled folds: trust the second "
        "line. Income is in constant dollars, where the paper has twelve brackets. The paper "
        "treats the scale as a number, and the last two lines as seven ordered classes. "
        f"{coefficients.answers()[0]}"
    )
    tables = {f"ordinal_{name}": table for name, table in coefficients.tables().items()}
    return beside(result, remark, build_comparison_table(rows), extra_tables=tables)
