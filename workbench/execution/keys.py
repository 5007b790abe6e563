"""Keys that change whenever the data, the settings or the code of a fit changes."""

import hashlib
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.splitters import Splitter
from model_zoo.stacking.user_model import UserModel

INTERNAL_PACKAGES = ("cv_schemes", "model_zoo", "workbench")
LIBRARIES = (
    "honest-workbench", "formulaic", "glum", "linearmodels", "networkx", "numba", "numpy",
    "pandas", "pygam", "scikit-learn", "scipy", "statsmodels", "stochtree", "xgboost",
    "xgboost-cpu",
)  # fmt: skip


def compute_digest(*parts: Any) -> str:
    """Return the SHA-256 of `parts`: frames, arrays and values with a stable repr."""
    checksum = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.DataFrame):
            levels = [list(part[name].cat.categories) for name in part.select_dtypes("category")]
            checksum.update(repr((list(part), list(map(str, part.dtypes)), levels)).encode())
            part = pd.util.hash_pandas_object(part, index=False).to_numpy()
        if isinstance(part, np.ndarray):
            checksum.update(repr((part.dtype.str, part.shape)).encode())
            checksum.update(np.ascontiguousarray(part).data)
        else:
            checksum.update(repr((part,)).encode())
    return checksum.hexdigest()


def serialize_params(value: Any, is_local: bool = False) -> str:
    """Serialise an estimator's class and parameters, or a plain value.

    Parameters
    ----------
    value : object
        A third-party object raises `TypeError`, since its code could change without changing a key.
    is_local : bool
        Whether the key stays in this process, so that it may refer to a study's own estimator.

    Returns
    -------
    str
    """
    if value is None or isinstance(value, str | int | float | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return compute_digest(value)
    if isinstance(value, pd.DataFrame):
        return compute_digest(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(serialize_params(item, is_local) for item in value)}]"
    if isinstance(value, dict):
        return serialize_params(list(value.items()), is_local)
    if isinstance(value, UserModel):
        if not (is_local and value.cache_token):
            raise TypeError("A user's estimator has no key that outlives its study")
        return value.compute_fingerprint()
    value_type = type(value)
    if value_type.__module__.partition(".")[0] not in INTERNAL_PACKAGES:
        raise TypeError(f"{value_type.__name__} is not defined in {INTERNAL_PACKAGES}")
    if isinstance(value, Splitter):
        return value.compute_fingerprint()
    params = serialize_params(value.get_params(deep=False), is_local)
    return f"{value_type.__module__}.{value_type.__name__}{params}"


def is_cacheable(value: Any) -> bool:
    """Whether `value` holds nothing but this package's models and plain settings."""
    try:
        serialize_params(value)
    except TypeError:
        return False
    return True


@cache
def get_library_versions() -> dict[str, str]:
    """The installed versions of the libraries that the numbers depend on."""
    versions = {}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):  # Only one of the two xgboost builds is installed.
            versions[name] = version(name)
    return versions


@cache
def compute_code_version() -> str:
    """Return a digest of the library versions, Python's version and this project's source."""
    root = Path(__file__).parents[2]
    paths = (path for name in INTERNAL_PACKAGES for path in sorted((root / name).rglob("*.py")))
    sources = (path.read_bytes() for path in paths)
    return compute_digest(get_library_versions(), sys.version_info[:2], *sources)
