import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import workbench as wb
from tests.workbench.gis_files import make_plots, write_points
from workbench.cli import main
from workbench.report.figures import draw_chart, render_chart
from workbench.results.base import Chart
from workbench.results.maps import draw_map
from workbench.study import StudyConfig

# The last ten locations are far east of the plots.
GRID = make_plots(40, seed=1).drop(columns="height")
GRID["lon"] += 3 * (GRID.index >= 30)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path = write_points(tmp_path_factory.mktemp("data") / "plots.gpkg", make_plots(), "EPSG:2263")
    config = StudyConfig(data=str(path), formula="height ~ rain + lon", jobs=1, max_terms=0)
    return wb.compare_models(config.build_study(), ["refit"])


@pytest.fixture(scope="module")
def directory(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("results"))


def test_new_rows_in_another_system_get_the_same_predictions(directory, tmp_path):
    expected = wb.predict(directory, GRID)
    table = wb.predict(directory, write_points(tmp_path / "grid.shp", GRID, "EPSG:3857"))
    pd.testing.assert_frame_equal(table, expected, rtol=1e-6)
    np.testing.assert_allclose(table[["lon", "lat"]], GRID[["lon", "lat"]])
    assert (table["dissimilarity"] > 1).tolist() == table["unlike_training"].tolist()
    assert table["unlike_training"][30:].all()
    assert table["unlike_training"][:30].mean() < 0.2


def test_the_command_writes_a_map_and_replaces_only_its_own(directory, tmp_path):
    GRID.to_csv(tmp_path / "grid.csv")
    arguments = ["predict", directory, tmp_path / "grid.csv", "--out", tmp_path / "new.csv"]
    for _ in range(2):
        assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    assert (tmp_path / "new-map.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "new-map.png").write_text("a photograph")
    assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 2
    assert (tmp_path / "new-map.png").read_text() == "a photograph"


def test_the_map_shows_each_prediction_at_its_location(directory):
    table = wb.predict(directory, GRID).sort_values("lon")
    markers = wb.map_predictions(table).axes[0].collections[0]
    np.testing.assert_allclose(markers.get_offsets(), table[["lon", "lat"]])
    np.testing.assert_allclose(markers.get_array(), table["predicted"])


def test_the_error_map_shows_observed_minus_held_out_predictions(result):
    study, held = result.study, result.evaluations["space", "hypothesis"].held_out
    errors = (study.y[held.row] - held.predicted)[np.argsort(study.X["lon"].to_numpy()[held.row])]
    np.testing.assert_allclose(result.plot("error_map").axes[0].collections[0].get_array(), errors)


def build_chart(x, y, values):
    settings = {"names": ("lon", "lat"), "geographic": True, "label": "value"}
    return Chart("", lambda figure: draw_map(figure.subplots(), x, y, values, **settings))


def test_a_grid_across_the_date_line_is_drawn_whole_and_to_scale():
    x, y = (
        axis.ravel() for axis in np.meshgrid(np.linspace(170, 190, 81), np.linspace(55, 65, 41))
    )
    axes = draw_chart(build_chart((x + 180) % 360 - 180, y, x)).axes[0]
    assert axes.get_aspect() == pytest.approx(2)
    assert not np.ma.is_masked(axes.images[0].get_array())
    assert axes.images[0].get_extent()[:2] == pytest.approx([170, 190], abs=0.3)


def test_a_masked_grid_keeps_its_resolution():
    x, y = np.indices((120, 120)).reshape(2, -1) / 100
    x, y = x[abs(x - y) < 0.12], y[abs(x - y) < 0.12]
    assert draw_chart(build_chart(x, y, x)).axes[0].images[0].get_array().count() == len(x)


def test_a_map_of_many_points_is_a_small_file():
    x, y, values = np.random.default_rng(0).uniform(size=(3, 500_000))
    assert max(map(len, render_chart(build_chart(x, y, values)).values())) < 250_000
