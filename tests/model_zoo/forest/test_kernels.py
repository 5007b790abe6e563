"""The compiled trees run where numba can write no cache."""

import runpy

import numpy as np
from numba.core import caching

from model_zoo.forest import kernels


def test_kernels_run_without_a_writable_cache_directory(monkeypatch):
    def deny_write(_):
        raise PermissionError("read-only file system")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", deny_write)
    find_leaves = runpy.run_path(kernels.__file__)["find_leaves"]
    variable, left = np.array([0, -1, -1], np.int32), np.array([1, 0, 0], np.int32)
    value, matrix = np.array([0.5, 10, 20], np.float32), np.array([[0], [1]], np.float32)
    assert find_leaves(variable, value, left, matrix).tolist() == [1, 2]
    assert find_leaves.stats.cache_path is None
