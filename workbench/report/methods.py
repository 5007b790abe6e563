"""The report's methods paragraph and table of row counts."""

import pandas as pd

from cv_schemes.families import get_family
from workbench.execution.keys import get_library_versions
from workbench.results.base import MethodDescription, Result, Table
from workbench.study import Study
from workbench.study.tested_rows import count_tested_rows, describe_tested_rows


def build_methods_paragraph(result: Result) -> tuple[str, list[str]]:
    """Describe the methods of a result.

    Parameters
    ----------
    result : Result

    Returns
    -------
    paragraph : str
    references : list of str
        In alphabetical order.
    """
    parts = [_describe_data(result.study)]
    parts += [method for part in result.list_sections() for method in part.describe_methods()]
    software = f"We used honest-workbench {get_library_versions()['honest-workbench']}"
    sentences = [*dict.fromkeys(part.text for part in parts)]
    sentences.append(f"{software} with seed {result.study.seed}.")
    references = {reference for part in parts for reference in part.references}
    return " ".join(sentences), sorted(references)


def build_row_count_table(study: Study) -> Table:
    """Return the counts of the rows that `study` read, dropped, used and tested."""
    counts = {
        "read": len(study.input_table),
        **{f"dropped: {reason}": count for reason, count in study.dropped.items()},
        "used": len(study.y),
    }
    if (tested_count := count_tested_rows(study)) < len(study.y):
        counts[f"tested in {study.scheme_name} folds"] = tested_count
    frame = pd.DataFrame({"rows": list(counts), "count": list(counts.values())})
    return Table("Rows read and used. A dropped row counts under its first reason.", frame)


def _describe_shape(study: Study) -> list[str]:
    shape = get_family(study.scorer.family).shape_parameters
    if not get_family(study.family).has_free_shape:
        return [f"The {name} parameter was fixed at {value:g}." for name, value in shape.items()]
    return [
        f"Each model estimated the {name} parameter on its training rows. All were scored with the "
        f"deviance at {name} = {value:g}, the estimate under a constant mean."
        for name, value in shape.items()
    ]


def _describe_data(study: Study) -> MethodDescription:
    sentences = [
        f"We modelled {study.formula_text} as {get_family(study.family).description}, "
        f"on {len(study.y):,} of {len(study.input_table):,} rows."
    ]
    if study.has_model:
        sentences = [
            f"We predicted {study.config.outcome} from {', '.join(study.features)} with "
            f"{study.config.model}, on {len(study.y):,} of {len(study.input_table):,} rows. Its "
            "own tuning and early stopping used inner folds of the scheme under which it was "
            f"scored. Any coefficients are those of {study.formula_text}, not of that model."
        ]
    if study.formula.has_trials:
        sentences.append("Rows were weighted by their trials in fits, scores and average effects.")
    sentences += _describe_shape(study)
    if study.config.where is not None:
        sentences.append(f"Only rows with {study.config.where} were used.")
    if tested := describe_tested_rows(study):
        folds = f"{study.scheme_name} folds{tested}"
        sentences.append(f"Scores cover only the test rows of the {folds}.")
    if study.imputed:
        sentences.append(
            "Missing predictors were replaced by the median or the most common level, "
            "learned from the training rows of each fold"
            f"{', for every model that cannot take missing values' * study.has_model}. "
            "Coefficients, effects and tests used the complete rows only."
        )
    if study.config.weights is not None:
        sentences.append("Sampling weights entered fitting, tuning and scoring alike.")
    if study.selected:
        sentences.append("The formula was selected on these data.")
    return MethodDescription(" ".join(sentences))
