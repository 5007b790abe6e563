import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor

import workbench as wb
from cv_schemes import (
    CrossedFolds,
    DyadFolds,
    GroupFolds,
    MatchedFolds,
    NetworkFolds,
    SpatialFolds,
    TimeFolds,
)
from cv_schemes.errors import InputError
from cv_schemes.optimism import SpatialCovariance
from workbench.cli import main
from workbench.steps.schemes.distance_design import list_distance_designs

NEAREST = {"nearest": KNeighborsRegressor(3)}
BLOCKS = SpatialFolds(("u", "v"), block_size=20)


def make_map(row_count=500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(100 * rng.random((row_count, 2)), columns=["u", "v"])
    errors = SpatialCovariance(table.to_numpy(), 8).sample_errors(rng)
    return table.assign(x=rng.normal(size=row_count), y=errors, w=rng.uniform(0.5, 2, row_count))


def make_panel():
    rng = np.random.default_rng(1)
    unit, year = np.indices((20, 30)).reshape(2, -1)
    x = rng.normal(size=600)
    y = x + rng.normal(size=20)[unit] + rng.normal(size=600)
    return pd.DataFrame({"unit": unit, "year": year, "x": x, "y": y})


def run_comparison(table, formula, dependence, models=("hypothesis",), **options):
    study = wb.Study(table, formula, dependence, jobs=1, **options)
    return wb.compare_schemes(study, models if isinstance(models, dict) else list(models))


@pytest.fixture(scope="module")
def mapped():
    return run_comparison(make_map(), "y ~ u + v", [BLOCKS], NEAREST, weights="w", repeats=2)


def test_bins_match_a_direct_computation_with_weights_and_repeats(mapped):
    study, [curve], parts = mapped.study, mapped.distance_curves, []
    points = study.X[["u", "v"]].to_numpy()
    for scheme in ("space", "random"):
        held, splits = mapped.held_out[scheme]["nearest"], study.get_splits(scheme)
        distances = np.concatenate([cdist(points[b], points[a]).min(axis=1) for a, b in splits])
        loss = (study.y[held.row] - held.predicted) ** 2
        parts.append(pd.DataFrame({"row": held.row, "distance": distances, "loss": loss}))
    blocks, shuffled = parts
    shuffled_loss = shuffled.groupby("row")["loss"].mean()
    shuffled = shuffled[shuffled["distance"] <= shuffled["distance"].quantile(0.95, "lower")]
    variance = np.cov(study.y, aweights=study.w, ddof=0)
    scores = curve.scores.set_index(["level", "metric"])
    assert len(curve.bins) >= 5
    for item in curve.bins.itertuples():
        limits = item.min_distance - 1e-9, item.max_distance + 1e-9
        first, second = (
            part[part["distance"].between(*limits)].groupby("row")["loss"].mean()
            for part in (blocks, shuffled)
        )
        loss = first.combine_first(second)
        weights = study.w[loss.index]
        error = np.average(loss, weights=weights)
        r2 = scores.loc[item.level, "r2"]
        assert item.rows == len(loss) and r2["low"] < r2["estimate"] < r2["high"]
        assert r2["estimate"] == pytest.approx(1 - error / variance)
        reference = np.average(shuffled_loss[loss.index], weights=weights)
        assert r2["shuffled"] == pytest.approx(1 - reference / variance)
        assert scores.loc[(item.level, "rmse"), "estimate"] == pytest.approx(error**0.5)


def test_a_loss_with_distance_leads_the_report(mapped):
    [curve], fields = mapped.distance_curves, mapped.to_dict()
    assert "predicts worse far from its training data" in mapped.answers()[1]
    assert mapped.plot().axes[1].get_xlabel().startswith("Distance to the nearest training row")
    assert curve.bins["level"][1] in repr(mapped)
    levels = [row["level"] for row in fields["breakdowns"] if row["by"] == "distance"]
    assert list(dict.fromkeys(levels)) == curve.bins["level"].tolist()
    np.testing.assert_allclose(curve.positions.sum(axis=1), 1)
    assert not any(len(folds) > 2 or "buffered" in folds for folds in curve.bins["folds"])


def test_noisy_remote_rows_are_not_called_an_effect_of_distance():
    rng = np.random.default_rng(2)
    points = np.r_[rng.normal(50, 8, (450, 2)), 100 * rng.random((150, 2))]
    table = pd.DataFrame(points, columns=["u", "v"]).assign(x=rng.normal(size=600))
    table["y"] = table["x"] + np.repeat([0.3, 2], [450, 150]) * rng.normal(size=600)
    result = run_comparison(table, "y ~ x", [SpatialFolds(("u", "v"), block_size=12)])
    scores = result.distance_curves[0].scores.query("metric == 'r2'")
    assert scores["estimate"].iloc[0] - scores["estimate"].iloc[-1] > 1
    np.testing.assert_allclose(scores["estimate"], scores["shuffled"], atol=0.05)
    assert "no clear loss" in result.answers()[1]


def test_buffers_widen_until_they_reach_the_targets():
    targets = np.column_stack([np.full(50, 145), np.linspace(0, 100, 50)])
    result = run_comparison(make_map(), "y ~ x", [MatchedFolds(("u", "v"), targets), BLOCKS])
    [curve] = result.distance_curves
    assert "buffered" in curve.bins["folds"].iloc[-1] and curve.shortfall is None
    assert curve.positions.loc["targets", "farther"] == 0
    level = curve.positions.loc["targets"].idxmax()
    score = curve.scores.set_index(["level", "metric"]).loc[(level, "r2"), "estimate"]
    assert f"target lies at {level}, where your formula has R² {score:.3f}" in result.answers()[1]
    assert "a map" not in " ".join(result.uses["use"])


def test_a_collapse_at_max_distance_is_stated_and_does_not_flatten_the_curve():
    table = make_map().eval("y = y + u / 10").query("v < 20")
    result = run_comparison(table, "y ~ exp(u / 5)", [BLOCKS], max_distance=40)
    scores = result.distance_curves[0].scores.set_index(["level", "metric"])["estimate"]
    expected = f"At 30 to 50 units, your formula has R² {scores['30 to 50 units', 'r2']:.3f}"
    assert expected in result.answers()[1]
    assert result.plot().axes[0].get_yscale() == "symlog"


def test_targets_do_not_change_the_coefficients_errors():
    table = make_map(150)
    studies = (
        wb.Study(table, "y ~ x", [*matched, BLOCKS], jobs=1)
        for matched in ([], [MatchedFolds(("u", "v"), [[50, 50]])])
    )
    plain, with_targets = (wb.coefficients(study).to_dict()["coefficients"] for study in studies)
    assert plain == with_targets


def test_targets_beyond_every_buffer_get_a_warning():
    result = run_comparison(make_map(), "y ~ x", [MatchedFolds(("u", "v"), [[400, 50]])])
    assert "100% of the targets lie beyond every scored distance" in result.answers()[1]
    assert any("predictions reach 300 units" in text for text in result.warnings)
    assert result.distance_curves[0].bins["training_rows"].min() >= 125


@pytest.mark.parametrize(
    ("splitter", "distance"),
    [
        (TimeFolds("t", horizon=10), 60),
        (TimeFolds("t", "blocked"), 120),
        (NetworkFolds("t", nx.path_graph(500)), 35),
        (BLOCKS, 40),
    ],
)
def test_max_distance_adds_folds_only_when_given(splitter, distance):
    table = make_map().assign(t=range(500))
    default, extended = (
        list_distance_designs(wb.Study(table, "y ~ x", [splitter], max_distance=value))[0]
        for value in (None, distance)
    )
    assert len(default.sources) == 2 and default.bins.upper_edges[-1] < distance
    assert extended.shortfall is None and extended.bins.upper_edges[-1] >= distance


@pytest.mark.parametrize(
    ("splitter", "value", "message"),
    [(BLOCKS, -1, "max_distance=-1 is not a distance"), (GroupFolds("u"), 2, "needs time")],
)
def test_an_unusable_max_distance_is_refused(splitter, value, message):
    with pytest.raises(InputError, match=message):
        run_comparison(make_map(50), "y ~ x", [splitter], max_distance=value)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | unit)", "y ~ x | unit"])
def test_a_panel_has_two_curves_and_its_group_levels_equal_the_schemes(formula):
    result = run_comparison(make_panel(), formula, [GroupFolds("unit"), TimeFolds("year")])
    groups, years = result.distance_curves
    assert groups.bins["level"].tolist() == ["known 'unit' group", "new 'unit' group"]
    columns, query = ["estimate", "low", "high"], f"metric == {result.study.metric!r}"
    expected = result.scores.query(query)[columns][:2]
    np.testing.assert_allclose(groups.scores.query(query)[columns], expected)
    assert years.positions.loc["group", "within the training span"] == 1
    levels = result.breakdowns.query("by == 'distance'")["level"]
    assert levels.nunique() == len(groups.bins) + len(years.bins)


def test_crossed_folds_alone_give_both_curves():
    study = wb.Study(make_panel(), "y ~ x", [CrossedFolds(GroupFolds("unit"), TimeFolds("year"))])
    assert [design.scheme for design in list_distance_designs(study)] == ["crossed", "crossed"]


def test_three_forecast_origins_give_no_interval():
    table = make_map().assign(t=range(500))
    result = run_comparison(table, "y ~ x", [TimeFolds("t", n_splits=3)])
    scores = result.distance_curves[0].scores
    assert np.isfinite(scores["low"][0]) and np.isnan(scores["low"][1])


def test_dyads_are_scored_with_two_one_and_no_known_nodes():
    rng = np.random.default_rng(3)
    (a, b), effect = np.triu_indices(40, 1), rng.normal(size=40)
    table = pd.DataFrame({"a": a, "b": b, "x": rng.normal(size=780)})
    table["y"] = effect[a] + effect[b] + 0.1 * rng.normal(size=780)
    result = run_comparison(table, "y ~ x + (1 | a) + (1 | b)", [DyadFolds("a", "b")])
    scores = result.distance_curves[0].scores.query("metric == 'r2'")
    assert scores["level"].str.extract(r"(\d)")[0].tolist() == ["2", "1", "0"]
    np.testing.assert_allclose(scores["estimate"], [1, 0.5, 0], atol=0.2)
    assert "that train on more rows" in result.answers()[1]


def test_a_lagged_outcome_is_not_called_a_forecast_horizon():
    dependence = [GroupFolds("unit"), TimeFolds("year")]
    result = run_comparison(make_panel(), "y ~ lag(y)", dependence, scheme="time")
    assert "age of the fit" in result.tables()["distance"].caption


def test_uses_name_keywords_in_python_and_flags_on_the_command_line(mapped, tmp_path):
    assert "MatchedFolds(('u', 'v'), targets)" in " ".join(mapped.answers())
    make_panel().to_csv(tmp_path / "panel.csv", index=False)
    arguments = "-f y~x --group unit --time year --models hypothesis --jobs 1 --no-cache --out"
    command = ["schemes", str(tmp_path / "panel.csv"), *arguments.split(), str(tmp_path / "out")]
    output = " ".join(CliRunner().invoke(main, command).output.split())
    assert "the time score for future periods (--scheme time)" in output
    assert "a map (--coords X,Y --targets FILE)" in output and "(--scheme crossed)" in output
