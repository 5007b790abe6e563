"""Storage types give the results of the same table as CSV."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_equal
from pyarrow import parquet

import workbench as wb
from cv_schemes import InputError
from workbench.reading import as_number, as_time, as_variable, read
from workbench.reading.dtypes import widen_floats

ODD_RDS = Path(__file__).with_name("odd.rds")


def fit_least_squares(study, column):
    return np.polyfit(np.asarray(column, dtype=float), study.y, 1)[0]


def write_formatted(path, values, display_format):
    write = pyreadstat.write_dta if path.suffix == ".dta" else pyreadstat.write_sav
    write(pd.DataFrame({"t": values}, dtype=float), path, variable_format={"t": display_format})
    return read(path)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_narrow_floats_become_their_shortest_decimal(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(8000), dtype)
    values = np.append(values[np.isfinite(values)], np.array([np.nan, np.inf, 3], dtype))
    assert_equal(widen_floats(values), [float(str(value)) for value in values])


def test_single_precision_from_every_source(tmp_path):
    doses = [0.08, 0.1, 1234.56, np.nan]
    frame = pd.DataFrame({"dose": doses}, dtype="float32")
    frame.to_stata(tmp_path / "dose.dta")
    frame.to_parquet(tmp_path / "dose.parquet")
    frame.to_feather(tmp_path / "dose.feather")
    frames = [frame.astype(dtype) for dtype in ("Float32", "float32[pyarrow]", "category")]
    for source in (*tmp_path.iterdir(), frame, pl.from_pandas(frame), *frames):
        assert_equal(as_number(read(source), "dose").to_numpy(), doses)
    assert frame["dose"].dtype == "float32"


def test_threshold_on_a_stata_float(faults_directory):
    study = wb.Study(faults_directory / "dose.dta", "y ~ I(dose >= 0.08)")
    assert fit_least_squares(study, study.X["dose"] >= 0.08) == pytest.approx(2.008, abs=5e-4)


@pytest.mark.parametrize(
    "display_format",
    ["DATE11", "ADATE10", "EDATE10", "JDATE7", "SDATE10", "QYR8", "MOYR8", "WKYR10", "DATETIME20",
     "YMDHMS19"],
)  # fmt: skip
def test_spss_dates(tmp_path, display_format):
    table = write_formatted(tmp_path / "t.sav", [12_495_427_200, None], display_format)
    assert as_time(table, "t").tolist() == [pd.Timestamp("1978-10-01"), pd.NaT]


@pytest.mark.parametrize(
    ("display_format", "value", "expected"),
    [
        ("%td", 18_282, "2010-01-20"),
        ("%-tdDD/NN/CCYY", 18_282, "2010-01-20"),
        ("%dM_d,_CY", -1, "1959-12-31"),
        ("%tc", 1_579_619_730_000, "2010-01-20 15:15:30"),
        ("%tcHH:MM", 1_579_619_730_000, "2010-01-20 15:15:30"),
        ("%tC", 1_579_619_754_000, "2010-01-20 15:15:30"),
        ("%tw", 2601, "2010-01-11"),
        ("%tmMon_CCYY", 601, "2010-02-01"),
        ("%tq", -1, "1959-10-01"),
        ("%th", 101, "2010-07-01"),
    ],
)
def test_stata_dates(tmp_path, display_format, value, expected):
    table = write_formatted(tmp_path / "t.dta", [value, None], display_format)
    assert as_time(table, "t").tolist() == [pd.Timestamp(expected), pd.NaT]


@pytest.mark.parametrize(
    ("name", "display_format", "hour"),
    [
        ("t.sav", "TIME8", 3600),
        ("t.sav", "DTIME11", 3600),
        ("t.sav", "MTIME8", 3600),
        ("t.dta", "%tcHH:MM:SS", 3_600_000),
    ],
)
def test_stored_durations_do_not_wrap(tmp_path, name, display_format, hour):
    table = write_formatted(tmp_path / name, [28 * hour, -hour, None], display_format)
    assert_allclose(24 * as_variable(table, "t"), [28, -1, np.nan])


def test_length_of_stay(faults_directory):
    path = faults_directory / "stay.sav"
    seconds = pyreadstat.read_sav(path, disable_datetime_conversion=True)[0]["stay"]
    assert_allclose(wb.Study(path, "y ~ stay").X["stay"], seconds / 86_400)


def test_durations_in_text_workbooks_and_frames(tmp_path):
    durations = [datetime.timedelta(hours=hours) for hours in (28, 4, 52.5)]
    (tmp_path / "t.csv").write_text("id,t\n1,28:00:00\n2,4:00:00\n3,52:30:00\n")
    frame = pd.DataFrame({"id": [1, 2, 3], "t": durations})
    frame.to_csv(tmp_path / "pandas.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    book = openpyxl.Workbook()
    for row in [("id", "t"), *enumerate(durations)]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    for source in (*tmp_path.iterdir(), frame, frame.astype(object), pl.from_pandas(frame)):
        assert_allclose(24 * as_variable(read(source), "t"), [28, 4, 52.5])
    clocks = pl.DataFrame({"t": [datetime.time(6), None, datetime.time(18)]})
    assert_allclose(as_variable(read(clocks), "t"), [0.25, np.nan, 0.75])


def test_ratios_stay_labels_and_mixed_durations_are_rejected():
    assert as_variable(pd.DataFrame({"t": ["1:10", "1:20"]}), "t").tolist() == ["1:10", "1:20"]
    with pytest.raises(InputError, match="'59:30' in data row 2"):
        as_variable(pd.DataFrame({"t": ["1:02:10", "59:30"]}), "t")


def test_compact_dates_equal_iso_dates(faults_directory):
    compact, iso = (
        wb.Study(faults_directory / f"dates_{form}.csv", "y ~ date") for form in ("compact", "iso")
    )
    assert_equal(compact.X["date"].to_numpy(), iso.X["date"].to_numpy())


@pytest.mark.parametrize("dtype", [int, float, str])
@pytest.mark.parametrize("spelling", ["%Y%m%d", "%d%m%Y"])
def test_compact_dates_in_a_formula(spelling, dtype):
    dates = pd.date_range("2024-01-20", periods=40).strftime(spelling).astype(dtype)
    table = pd.DataFrame({"date": dates, "y": range(40)})
    assert wb.Study(table, "y ~ date").X["date"].tolist() == list(range(19742, 19782))


def test_a_threshold_on_compact_dates_keeps_its_meaning():
    dates = pd.date_range("2024-01-20", periods=40).strftime("%Y%m%d").astype(int)
    table = pd.DataFrame({"date": dates, "y": range(40)})
    assert wb.Study(table, "y ~ I(date >= 20240201)").X["date"].tolist() == dates.tolist()
    with pytest.raises(InputError, match="20240120 is 19742"):
        wb.Study(table, "y ~ date + I(date >= 20240201)")


@pytest.fixture(params=["dta", "sav"])
def survey_path(request, tmp_path):
    path = tmp_path / f"survey.{request.param}"
    frame = pd.DataFrame({"party": [1, 2, 5] * 8, "voted": [1, 2, 1, 9] * 6, "age": range(24)})
    frame["stray"] = [1, 2, 3, 7] * 6
    labels = {
        "party": {1: "red", 2: "green", 5: "blue"},
        "stray": {1: "red", 2: "green", 3: "blue"},
        "voted": {1: "Yes", 2: "No", 9: "Refused"},
    }
    getattr(pyreadstat, f"write_{request.param}")(frame, path, variable_value_labels=labels)
    return path


def test_a_labelled_outcome_is_a_number_only_on_request(survey_path):
    for name in ("party", "stray"):
        with pytest.raises(InputError, match=rf"categories.*write I\({name}\)"):
            wb.Study(survey_path, f"{name} ~ age", family="gaussian")
    assert wb.Study(survey_path, "party ~ age").classes == ["red", "green", "blue"]
    assert wb.Study(survey_path, "I(party) ~ age").y.tolist() == [1, 2, 5] * 8
    assert wb.Study(survey_path, "voted ~ age").y.tolist() == [1, 0, 1] * 6


def test_a_comparison_does_not_turn_labels_into_a_trend(survey_path):
    with pytest.raises(InputError, match=r"C\(party\)"):
        wb.Study(survey_path, "age ~ party + I(party == 1):voted")


def test_an_ordered_outcome_counts_by_rank_on_request():
    levels = ["low", "unused", "medium", "high"]
    grades = pd.Categorical(["high", "low", "medium"] * 4, levels, ordered=True)
    table = pd.DataFrame({"grade": grades, "x": range(12)})
    assert wb.Study(table, "I(grade) ~ x").y.tolist() == [4, 1, 3] * 4


def test_party_codes_are_classes_and_not_numbers(faults_directory):
    assert wb.Study(faults_directory / "vote.dta", "vote ~ age + Europe").family == "multinomial"
    with pytest.raises(InputError, match="'vote' holds 3 categories"):
        wb.Study(faults_directory / "vote.dta", "vote ~ age + Europe", family="gaussian")


def test_unusual_r_columns():
    table = read(ODD_RDS)
    expected = {
        "scaled": np.array([-2, -1, 3]) / 7**0.5,
        "series": [4, 5, 6],
        "sorted": [1, 2, 3],
        "deferred": [1, 2, 3],
        "as_is": [7, np.nan, 9],
        "table": [1, 1, 2],
        "stay": [28, 4, np.nan],
        "clock": [1 / 24, np.nan, 0],
        "day": [19753, np.nan, -1],
    }
    for name, values in expected.items():
        assert_allclose(as_variable(table, name), values, err_msg=name)
    assert as_variable(table, "with_na").tolist() == ["a", "NA", "b"]
    instants = pd.to_datetime(["2024-01-31 12:30", None, "1900-01-01 00:00"]).tolist()
    assert as_time(table, "instant").tolist() == as_time(table, "fields").tolist() == instants
    assert as_time(table, "quarter")[0] == pd.Timestamp("2010-01-01")
    assert read(ODD_RDS, missing="Inf")["infinite"].count() == 2


@pytest.mark.parametrize("name", ["infinite", "list", "models", "matrix", "nested"])
def test_an_unsupported_r_column_is_rejected_by_name(name):
    with pytest.raises(InputError, match=f"Column '{name}' holds"):
        as_variable(read(ODD_RDS), name)


def test_unsupported_parquet_and_stata_columns(tmp_path):
    columns = {
        "x": [1, 2],
        "list": [[1], [2, 3]],
        "record": [{"a": 1}, None],
        "far": pa.array([0, 2**31 - 1], pa.date32()),
    }
    parquet.write_table(pa.table(columns), tmp_path / "odd.parquet")
    table = read(tmp_path / "odd.parquet")
    assert table["x"].tolist() == [1, 2]
    for name in ("list", "record", "far"):
        with pytest.raises(InputError, match=f"Column '{name}' holds"):
            as_variable(table, name)
    with pytest.raises(InputError, match="'t' holds an infinite or out-of-range date"):
        as_variable(write_formatted(tmp_path / "t.dta", [1, 1e12], "%td"), "t")


@pytest.mark.parametrize("kind", [pa.time64("ns"), pa.timestamp("s", "No/Zone")])
def test_an_unconvertible_parquet_column_leaves_the_others_readable(kind, tmp_path):
    from pyarrow import parquet

    parquet.write_table(
        pa.table({"x": [1.5, 2.5], "odd": pa.array([1, 2], kind)}), tmp_path / "a.pq"
    )
    assert wb.read(tmp_path / "a.pq")["x"].tolist() == [1.5, 2.5]
