import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import shapely
from sklearn.linear_model import LinearRegression

import workbench as wb
from cv_schemes import SpatialFolds
from tests.workbench.gis_files import make_plots, project_points, write_layer, write_points
from workbench.study import StudyConfig
from workbench.study.provenance import compute_checksum

FEET, UTM, MERCATOR, DEGREES = "EPSG:2263", "EPSG:32618", "EPSG:3857", "EPSG:4326"
PLOTS = make_plots()


def build_study(path, **keys):
    config = StudyConfig(data=str(path), formula="height ~ rain", jobs=1, **keys)
    return config.build_study()


def write_archive(path, directory):
    with zipfile.ZipFile(path, "w") as archive:
        for file in directory.iterdir():
            archive.write(file, f"export/{file.name}")
            archive.writestr(f"__MACOSX/export/._{file.name}", "metadata")
    return path


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
@pytest.mark.parametrize("crs", [DEGREES, FEET, MERCATOR])
def test_every_format_and_system_gives_the_same_table(tmp_path, suffix, crs):
    table = wb.read(write_points(tmp_path / f"plots.{suffix}", PLOTS, crs))
    pd.testing.assert_frame_equal(table, PLOTS, atol=1e-7, rtol=0)


def test_a_web_mercator_file_gives_the_folds_of_true_distances(tmp_path):
    study = build_study(write_points(tmp_path / "plots.gpkg", PLOTS, MERCATOR), buffer=3)
    expected = wb.Study(PLOTS, "height ~ rain", [SpatialFolds(("lon", "lat"), buffer=3)])
    assert study.scheme_name == "space"
    for split, expected_split in zip(study.get_splits(), expected.get_splits(), strict=True):
        assert list(map(list, split)) == list(map(list, expected_split))


def test_the_geometry_is_declared_only_by_default(tmp_path):
    path = write_points(tmp_path / "plots.gpkg", PLOTS.assign(farm=np.arange(120) % 9), UTM)
    assert list(build_study(path).schemes) == ["random", "space"]
    assert list(build_study(path, group="farm").schemes) == ["random", "group"]
    assert "space" in build_study(path, group="farm", coords="geometry").schemes
    with pytest.raises(wb.InputError, match=r"no column 'x'.* --coords lon,lat"):
        build_study(path, coords="x,y")


def test_polygons_count_by_their_centroids_also_across_the_date_line(tmp_path):
    triangle = shapely.Polygon([(0, 0), (3, 0), (0, 6)])
    halves = [shapely.box(179, -18, 180, -16), shapely.box(-180, -18, -177, -16)]
    shapes = [shapely.MultiPolygon([triangle]), shapely.MultiPolygon(halves)]
    table = wb.read(write_layer(tmp_path / "a.gpkg", pd.DataFrame(), shapes, DEGREES))
    np.testing.assert_allclose(table[["lon", "lat"]], [[1, 2], [-179, -17]])


def test_empty_geometries_are_counted_as_dropped(tmp_path):
    shapes = shapely.points(project_points(PLOTS, UTM))
    shapes[:3] = None, shapely.Point(), None
    study = build_study(write_layer(tmp_path / "a.gpkg", PLOTS[["height", "rain"]], shapes, UTM))
    assert study.dropped == {"missing lon": 3}
    assert "The geometry is empty in 3 rows." in study.warnings


def test_a_shapefile_without_prj_is_planar_until_its_system_is_named(tmp_path):
    path = write_points(tmp_path / "plots.shp", PLOTS, FEET)
    checksum = compute_checksum(path)
    path.with_suffix(".prj").unlink()
    table = wb.read(path)
    np.testing.assert_allclose(table[["x", "y"]], project_points(PLOTS, FEET))
    assert "--crs" in table.attrs["notes"][0]
    np.testing.assert_allclose(wb.read(path, crs=2263)["lat"], PLOTS["lat"])
    assert compute_checksum(path) != checksum
    with pytest.raises(wb.InputError, match=r"impossible in .* WGS 84"):
        wb.read(path, crs=DEGREES)
    with pytest.raises(wb.InputError, match="'feet' is unknown"):
        wb.read(path, crs="feet")


def test_attributes_named_like_coordinates_are_kept(tmp_path):
    shapes = shapely.points(PLOTS[["lon", "lat"]].to_numpy())
    copied = wb.read(write_layer(tmp_path / "copied.gpkg", PLOTS, shapes, DEGREES))
    assert list(copied) == list(PLOTS)
    other = wb.read(write_layer(tmp_path / "other.gpkg", PLOTS.assign(lat=1.0), shapes, DEGREES))
    assert (other["lat"] == 1).all()
    np.testing.assert_allclose(other["geometry_lat"], PLOTS["lat"])


def test_a_missing_code_does_not_apply_to_the_geometry(tmp_path):
    path = write_points(tmp_path / "a.gpkg", PLOTS.assign(lon=-99.0, rain=-99.0), DEGREES)
    assert wb.read(path, missing=-99).isna().sum()[["rain", "lon"]].tolist() == [120, 0]


def test_several_layers_need_a_choice(tmp_path):
    (directory := tmp_path / "shapes").mkdir()
    for name, table in {"plots": PLOTS, "grid": PLOTS[:7]}.items():
        write_points(tmp_path / "both.gpkg", table, UTM, layer=name)
        write_points(directory / f"{name}.shp", table, FEET)
    for path in (tmp_path / "both.gpkg", write_archive(tmp_path / "both.zip", directory)):
        with pytest.raises(wb.InputError, match=r"'grid'.*--layer"):
            wb.read(path)
        np.testing.assert_allclose(wb.read(path, layer="grid")["lon"], PLOTS["lon"][:7])
        study = build_study(path, layer="plots", targets=str(path), targets_layer="grid")
        assert len(study.scheme.targets) == 7


@pytest.mark.parametrize("kind", ["geometry", "attributes", "csv", "csv in degrees"])
def test_targets_are_converted_to_the_system_of_the_data(tmp_path, kind):
    grid = make_plots(30, seed=1)
    keys = {"targets": str(write_points(tmp_path / "grid.shp", grid, MERCATOR))}
    points, path = project_points(PLOTS, FEET), tmp_path / "plots.gpkg"
    table, crs = PLOTS[["height", "rain"]].assign(east=points[:, 0], north=points[:, 1]), DEGREES
    if kind.startswith("csv"):
        pd.concat([table, PLOTS[["lon", "lat"]]], axis=1).to_csv(path := tmp_path / "plots.csv")
        keys |= {"coords": "lon,lat"} if "degrees" in kind else {"crs": FEET}
    else:
        write_layer(path, table, shapely.points(points), FEET)
    if kind in ("attributes", "csv"):
        keys["coords"], crs = "east,north", FEET
    targets = build_study(path, **keys).scheme.targets
    np.testing.assert_allclose(targets, project_points(grid, crs), rtol=1e-8)


def test_targets_in_degrees_are_refused_for_data_in_an_unknown_system(tmp_path):
    PLOTS.rename(columns={"lon": "a", "lat": "b"}).to_csv(tmp_path / "plots.csv")
    targets = str(write_points(tmp_path / "grid.geojson", PLOTS, DEGREES))
    with pytest.raises(wb.InputError, match="no known coordinate system"):
        build_study(tmp_path / "plots.csv", coords="a,b", targets=targets)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson"])
def test_a_file_that_refers_to_another_is_not_followed(tmp_path, suffix):
    other = write_points(tmp_path / "other.gpkg", PLOTS, DEGREES)
    (path := tmp_path / f"plots.{suffix}").write_text(
        f'<OGRVRTDataSource><OGRVRTLayer name="other"><SrcDataSource>{other}</SrcDataSource>'
        "</OGRVRTLayer></OGRVRTDataSource>"
    )
    with pytest.raises(wb.InputError, match="Cannot read"):
        wb.read(path)


def test_a_linked_coordinate_system_is_refused(tmp_path):
    crs = {"type": "link", "properties": {"href": "plots.crs"}}
    collection = {"type": "FeatureCollection", "crs": crs, "features": []}
    (path := tmp_path / "plots.json").write_text(json.dumps(collection))
    with pytest.raises(wb.InputError, match="link, which is not followed"):
        wb.read(path)


@pytest.mark.parametrize("suffix", [".shp", ".dbf"])
def test_a_truncated_shapefile_is_refused(tmp_path, suffix):
    path = write_points(tmp_path / "plots.shp", PLOTS, DEGREES)
    path.with_suffix(suffix).write_bytes(path.with_suffix(suffix).read_bytes()[:1000])
    with pytest.raises(wb.InputError, match=f"plots{suffix} is shorter"):
        wb.read(path)


def test_a_path_may_hold_an_exclamation_mark(tmp_path):
    path = write_points(tmp_path / "plots.gpkg", PLOTS, DEGREES).rename(tmp_path / "new!.gpkg")
    pd.testing.assert_frame_equal(wb.read(path), PLOTS)


def test_a_malformed_feature_is_not_skipped(tmp_path):
    path = write_points(tmp_path / "plots.geojson", PLOTS, DEGREES)
    path.write_text(path.read_text().replace('"Feature"', '"feature "', 1))
    with pytest.raises(wb.InputError, match="feature 1 has the type 'feature '"):
        wb.read(path)


def test_an_estimator_gets_the_attributes_and_centroids_of_a_geodataframe():
    geopandas = pytest.importorskip("geopandas")
    shapes = shapely.points(project_points(PLOTS, FEET))
    frame = geopandas.GeoDataFrame(PLOTS[["rain", "height"]], geometry=shapes, crs=FEET)
    predictions = []
    for table in (frame, PLOTS):
        study = wb.Study(table, outcome="height", model=LinearRegression(), jobs=1)
        assert study.features == ["rain", "lon", "lat"]
        predictions.append(study.evaluate(["hypothesis"])["hypothesis"].held_out.predicted)
    np.testing.assert_allclose(*predictions, atol=1e-6)
