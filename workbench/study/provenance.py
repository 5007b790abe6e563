"""Whether a study's data have changed since it was saved, or have selected its formula."""

import hashlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from model_zoo.formula import Formula
from workbench.execution.keys import compute_digest, get_library_versions
from workbench.reading import read
from workbench.reading.gis import list_file_parts
from workbench.reading.options import as_list
from workbench.study.config import StudyConfig
from workbench.study.locations import resolve_coordinates


def compute_checksum(path: str | Path) -> str:
    """Return the SHA-256 of the file at `path`, or of all the files of a shapefile."""
    digest = hashlib.sha256()
    for part in list_file_parts(Path(path)):
        with part.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def require_unchanged_data(config: StudyConfig) -> None:
    """Raise `InputError` if the table of the saved study `config` has changed since."""
    saved = (config.record or {}).get("sha256")
    if saved and config.data and compute_checksum(config.data) != saved:
        raise InputError(
            f"'{config.data}' has changed since its folds were exported, so the row numbers may "
            "mean other rows. Restore that file, or export the folds and predict again."
        )


def read_table(
    config: StudyConfig, table: pd.DataFrame | None
) -> tuple[pd.DataFrame, StudyConfig, list[str]]:
    """Read a study's table, and compare it with the record of a saved study.

    Parameters
    ----------
    config : StudyConfig
    table : DataFrame or None
        Used in place of the file `config.data`.

    Returns
    -------
    table : DataFrame
    config : StudyConfig
        With the file's current checksum; or with ``data=None`` if no file was read. Its
        `coords` may come from the table's geometry.
    warnings : list of str
        The changes of the file and of library versions.
    """
    warnings = []
    if table is not None:
        config = replace(config, data=None)
    elif config.data is None:
        raise InputError('The study names no table. Add a line such as data = "pupils.csv".')
    else:
        options = config.get_sections("reading")
        options["missing"] = as_list(config.missing)
        table, checksum = read(config.data, **options), compute_checksum(config.data)
        warnings = _list_changes(config.record or {}, Path(config.data).name, checksum)
        config = replace(config, record={"sha256": checksum})
    if config.value_codes:
        table.attrs["codes"] = {
            name: {label: None if math.isnan(code) else code for label, code in codes.items()}
            for name, codes in config.value_codes.items()
        }
    return table, resolve_coordinates(config, table), warnings


def _list_changes(record: dict[str, Any], file_name: str, checksum: str) -> list[str]:
    warnings = []
    if record.get("sha256", checksum) != checksum:
        warnings.append(f"{file_name} has changed since this study was saved.")
    if isinstance(saved := record.get("versions"), dict):
        installed = get_library_versions().items()
        if names := ", ".join(f"{n} {saved[n]}" for n, v in installed if saved.get(n, v) != v):
            warnings.append(f"This study was saved with {names}; numbers may differ a little.")
    return warnings


def compute_selection_key(y: FloatArray, formula: Formula) -> str:
    """Return the cache key that marks `formula` as selected on the outcomes `y`."""
    return compute_digest("selected", np.sort(y), sorted(term.text for term in formula.terms))


def list_selection_warnings(selected: dict[str, Any] | None) -> list[str]:
    """Return the warning about optimistic scores, if `selected` holds a search's nested score."""
    if not selected:
        return []
    estimate = selected.get("estimate")
    score = f" ({selected.get('metric')} {estimate:.3f})" if isinstance(estimate, float) else ""
    return [
        "This formula was selected on these data, so its scores and intervals here are too "
        f"good. Report the nested score of the search that chose it{score}."
    ]
