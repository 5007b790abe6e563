import re

import pytest
from markupsafe import escape

import workbench as wb
from cv_schemes import GroupFolds
from workbench.report.figures import render_chart, start_rendering
from workbench.report.html import render_page


@pytest.fixture(scope="module")
def result(make_pupils):
    table = make_pupils()
    return wb.run(
        wb.Study(table, "score ~ age", [GroupFolds("school")], folds=2, max_terms=0, jobs=1)
    )


def test_the_page_has_everything_once_and_folds_detail_away(result):
    charts = result.build_charts()
    page = render_page(result, dict.fromkeys(charts, b""))
    visible = re.sub(r"<details.*?</details>", "", page, flags=re.DOTALL)
    for part in result.list_sections():
        for sentence in part.answers():
            assert page.count(f"<p>{escape(sentence)}</p>") == 1
    for item in [*charts.values(), *result.tables().values()]:
        assert f"<figcaption>{escape(item.caption)}</figcaption>" in page
    assert visible.count("<table>") <= len(result.list_sections()) < page.count("<table>")
    assert visible.count("<img") < page.count("<img") == len(charts)


def test_the_waterfall_is_drawn_only_on_request(result):
    assert "shap_waterfall" not in result.build_charts()
    assert result.plot("shap_waterfall").axes


def test_figures_do_not_depend_on_the_job_count(result):
    chart = result.build_charts()["coefficients"]
    with start_rendering({"a": chart, "b": chart}, 2) as pending_images:
        images = dict(pending_images)
    assert images == dict.fromkeys("ab", render_chart(chart))
