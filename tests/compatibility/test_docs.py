"""The manual's Python examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from workbench.cli import main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def list_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_and_print_numbers(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in list_examples(page):
        exec(compile(code, str(page), "exec"), names)
    output = capsys.readouterr().out
    # Each top-level print call gives a line or more, and no result is an empty table or a bare NaN.
    print_count = len(re.findall(r"^print\(", "".join(list_examples(page)), re.M))
    assert len(output.splitlines()) >= print_count
    assert not re.search(r"Empty DataFrame|^nan$| object at 0x", output, re.M)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def run_commands(page_name):
    page = ROOT / "docs" / page_name
    exec(list_examples(page)[0], {})
    lines = re.findall(r"^workbench (.*)", page.read_text(encoding="utf-8"), re.M)
    return [CliRunner().invoke(main, shlex.split(line), catch_exceptions=False) for line in lines]


def test_the_panel_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = run_commands("panels.md")
    assert [run.exit_code for run in runs] == [0, 0, 0, 0]
    assert "between 4 groups of continent" in " ".join(runs[2].stdout.split())
    assert "log(GDP per head)" in runs[3].stdout
    assert "Held-out within R²" in runs[3].stdout


def test_the_tutorials_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = run_commands("tutorial.md")
    assert [run.exit_code for run in runs] == [0, 0, 0, 0]
    assert "log(gdpPercap)" in runs[0].stdout
    assert "sealed rows" in " ".join(runs[2].stdout.split())


def test_the_map_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert [run.exit_code for run in run_commands("maps.md")] == [0, 0]
    assert {"heights-map.png", "error_map.svg"} <= {path.name for path in tmp_path.rglob("*")}


def test_the_forecast_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = run_commands("forecasts.md")
    assert [run.exit_code for run in runs] == [0, 0, 0]
    assert "days after training" in " ".join(runs[0].stdout.split()) and "naive" in runs[0].stdout
    is_forecast = pd.read_csv("forecast.csv")["predicted"].notna()
    assert is_forecast.tolist() == [False] * 7 + [True] * 7


def test_the_network_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs = run_commands("networks.md")
    assert [run.exit_code for run in runs] == [0, 0, 0]
    assert "flattering it" in " ".join(runs[0].stdout.split())
    assert "new pair with 0 known nodes" in " ".join(runs[2].stdout.split())
