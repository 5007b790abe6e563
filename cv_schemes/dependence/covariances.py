"""Error covariances, conditional on the predictors. Only `GivenCovariance` stores a matrix."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray

MAX_EXACT_POINT_COUNT = 100_000
FOURIER_FEATURE_COUNT = 256


class Covariance:
    """The covariance ``variance * (share * K + (1 - share) * I)``.

    K is ``M @ M.T`` for the subclass's membership matrix M, unless it overrides the two structure
    methods.

    Parameters
    ----------
    size : int
        The row count.
    variance : float
        In squared units of the outcome.
    share : float
        The fraction of `variance` that is not independent noise.
    """

    _membership: sparse.csr_array

    def __init__(self, size: int, variance: float, share: float) -> None:
        _validate_parameter("variance", variance, 0 <= variance < np.inf, "0 or more")
        _validate_parameter("share", share, 0 <= share <= 1, "between 0 and 1")
        self.size, self.variance, self.share = size, variance, share

    def multiply(self, columns: FloatArray) -> FloatArray:
        """Return the covariance matrix times `columns`, which has one row per row of data."""
        shared = self._multiply_structure(columns)
        return self.variance * (self.share * shared + (1 - self.share) * columns)

    def to_matrix(self) -> FloatArray:
        """Return the dense covariance matrix."""
        return self.multiply(np.eye(self.size))

    def sample_errors(self, rng: np.random.Generator) -> FloatArray:
        """Return one random error per row, drawn with `rng`."""
        shared, noise = self._sample_structure(rng), rng.standard_normal(self.size)
        return self.variance**0.5 * (self.share**0.5 * shared + (1 - self.share) ** 0.5 * noise)

    def _multiply_structure(self, columns: FloatArray) -> FloatArray:
        return self._membership @ (self._membership.T @ columns)

    def _sample_structure(self, rng: np.random.Generator) -> FloatArray:
        return self._membership @ rng.standard_normal(self._membership.shape[1])


class GroupCovariance(Covariance):
    """Equal correlation within groups, and none between them.

    Parameters
    ----------
    groups : array
        Each row's label.
    correlation : float
        From 0 to 1.
    variance : float
        Of each row's error, in squared units of the outcome.

    Examples
    --------
    >>> GroupCovariance(["a", "a", "b"], correlation=0.5).to_matrix()
    array([[1. , 0.5, 0. ],
           [0.5, 1. , 0. ],
           [0. , 0. , 1. ]])
    """

    def __init__(self, groups: Any, correlation: float, variance: float = 1.0) -> None:
        _validate_parameter("correlation", correlation, 0 <= correlation <= 1, "between 0 and 1")
        super().__init__(len(groups), variance, correlation)
        self._membership = _build_membership(pd.factorize(pd.Series(groups))[0], "groups")


class DyadCovariance(Covariance):
    """An effect per node: pairs with one node in common have correlation ``share / 2``.

    Parameters
    ----------
    first, second : array
        The labels of each row's two nodes.
    variance, share : float
        See `Covariance`.

    Examples
    --------
    >>> DyadCovariance([0, 0, 2], [1, 2, 3], share=0.5).to_matrix()[0].round(2)
    array([1.  , 0.25, 0.  ])
    """

    def __init__(self, first: Any, second: Any, variance: float = 1.0, share: float = 1.0) -> None:
        super().__init__(len(first), variance, share)
        endpoints = _build_membership(pd.factorize(pd.Series([*first, *second]))[0], "nodes")
        self._membership = (endpoints[: self.size] + endpoints[self.size :]) / 2**0.5


class TimeCovariance(Covariance):
    """AR(1): rows that are ``d`` units of `times` apart have correlation ``share * phi**d``.

    Parameters
    ----------
    times : array, one per row
        Numbers, which may repeat and be unevenly spaced.
    phi : float
        Between -1 and 1.
    variance, share : float
        See `Covariance`. `variance` is the innovations' variance over ``1 - phi**2``.

    Examples
    --------
    >>> TimeCovariance([0, 1, 3], phi=0.5).to_matrix()[0]
    array([1.   , 0.5  , 0.125])
    """

    def __init__(self, times: Any, phi: float, variance: float = 1.0, share: float = 1.0) -> None:
        super().__init__(len(times), variance, share)
        _validate_parameter("phi", phi, -1 < phi < 1, "between -1 and 1")
        codes, unique_times = pd.factorize(np.asarray(times, dtype=float), sort=True)
        gaps = np.diff(unique_times)
        is_defined = phi >= 0 or not (gaps % 1).any()
        _validate_parameter("phi", phi, is_defined, "0 or more unless times are whole")
        self.phi = phi
        self._membership = _build_membership(codes, "times")
        autocorrelations = np.r_[phi**gaps, 0]
        self._innovation = np.r_[1, 1 - autocorrelations[:-1] ** 2][:, None]
        self._bands = np.vstack([np.ones(len(unique_times)), -autocorrelations])

    def _solve_recursion(self, shocks: FloatArray, transposed: bool = False) -> FloatArray:
        from scipy.linalg.lapack import dtbtrs

        return dtbtrs(self._bands, shocks, uplo="L", trans="T" if transposed else "N")[0]

    def _multiply_structure(self, columns: FloatArray) -> FloatArray:
        backwards = self._solve_recursion(self._membership.T @ columns, transposed=True)
        return self._membership @ self._solve_recursion(self._innovation * backwards)

    def _sample_structure(self, rng: np.random.Generator) -> FloatArray:
        shocks = self._innovation**0.5 * rng.standard_normal(self._innovation.shape)
        return self._membership @ self._solve_recursion(shocks)[:, 0]


class SpatialCovariance(Covariance):
    """The Matern covariance.

    Parameters
    ----------
    points : array of shape (rows, dimensions)
        Each row's coordinates. Distances are Euclidean.
    scale : float
        In units of `points`.
    variance, share : float
        See `Covariance`.
    smoothness : float
        The default gives correlation ``share * exp(-distance / scale)``.

    Examples
    --------
    >>> SpatialCovariance([[0, 0], [3, 4]], scale=5).to_matrix().round(3)[0]
    array([1.   , 0.368])
    """

    def __init__(
        self,
        points: Any,
        scale: float,
        variance: float = 1.0,
        share: float = 1.0,
        smoothness: float = 0.5,
    ) -> None:
        super().__init__(len(points), variance, share)
        _validate_parameter("scale", scale, scale > 0, "above 0")
        is_supported = 0 < smoothness <= 20
        _validate_parameter("smoothness", smoothness, is_supported, "above 0 and at most 20")
        self.scale, self.smoothness = scale, smoothness
        self._points = np.asarray(points, dtype=float).reshape(self.size, -1) / scale
        if not np.isfinite(self._points).all():
            raise InputError("points holds missing or infinite values. Drop those rows.")

    def _compute_correlation(self, distance: FloatArray) -> FloatArray:
        order = self.smoothness
        if order == 0.5:
            return np.exp(-distance)
        scaled = np.maximum(distance * (2 * order) ** 0.5, 1e-12)
        return 2 ** (1 - order) / special.gamma(order) * scaled**order * special.kv(order, scaled)

    def _multiply_structure(self, columns: FloatArray) -> FloatArray:
        from scipy.spatial.distance import cdist

        if self.size > MAX_EXACT_POINT_COUNT:
            raise InputError(
                f"Exact spatial optimism visits every pair of points, so it takes at most "
                f"{MAX_EXACT_POINT_COUNT:,}, not {self.size:,}. Use simulated_optimism."
            )
        chunks = np.array_split(self._points, 1 + self.size**2 // 2_000_000)
        correlations = (self._compute_correlation(cdist(chunk, self._points)) for chunk in chunks)
        return np.vstack([block @ columns for block in correlations])

    def _sample_structure(self, rng: np.random.Generator) -> FloatArray:
        # Random Fourier features, resampled on each call, have exactly the Matern covariance.
        df = 2 * self.smoothness
        frequencies = rng.standard_normal((self._points.shape[1], FOURIER_FEATURE_COUNT))
        frequencies *= np.sqrt(df / rng.chisquare(df, FOURIER_FEATURE_COUNT))
        phases = rng.uniform(0, 2 * np.pi, FOURIER_FEATURE_COUNT)
        chunks = np.array_split(self._points, 1 + self.size // 10_000)
        sums = [np.cos(chunk @ frequencies + phases).sum(axis=1) for chunk in chunks]
        return np.concatenate(sums) * (2 / FOURIER_FEATURE_COUNT) ** 0.5


class GraphCovariance(Covariance):
    """Simultaneous autoregression: ``e = rho * W e + noise``.

    Parameters
    ----------
    adjacency : symmetric matrix
        W is this matrix, divided on both sides by the square root of the degrees.
    rho : float
        From -0.99 to 0.99.
    variance, share : float
        See `Covariance`. `variance` is that of the noise.
    nodes : array of int, optional
        Each row's index in `adjacency`. By default row i is node i.
    """

    def __init__(
        self,
        adjacency: Any,
        rho: float,
        variance: float = 1.0,
        share: float = 1.0,
        nodes: Any = None,
    ) -> None:
        edges = sparse.csr_array(adjacency, dtype=float)
        if edges.shape[0] != edges.shape[1] or (edges != edges.T).nnz or edges.min() < 0:
            raise InputError("The adjacency matrix must be symmetric, with no negative entry.")
        nodes = np.arange(edges.shape[0]) if nodes is None else np.asarray(nodes)
        super().__init__(len(nodes), variance, share)
        _validate_parameter("rho", rho, abs(rho) <= 0.99, "between -0.99 and 0.99")
        self.rho = rho
        degrees = edges.sum(axis=1)
        scaling = sparse.diags_array(np.where(degrees > 0, degrees, 1) ** -0.5)
        self._weights = scaling @ edges @ scaling
        self._membership = sparse.eye_array(edges.shape[0], format="csr")[nodes]

    def _solve_autoregression(self, noise: FloatArray) -> FloatArray:
        """Apply the inverse of I - rho W by its Neumann series, which avoids a dense factor."""
        total = noise
        for _ in range(int(np.log(1e-9) / np.log(max(abs(self.rho), 1e-3))) + 1):
            total = noise + self.rho * (self._weights @ total)
        return total

    def _multiply_structure(self, columns: FloatArray) -> FloatArray:
        propagated = self._solve_autoregression(self._membership.T @ columns)
        return self._membership @ self._solve_autoregression(propagated)

    def _sample_structure(self, rng: np.random.Generator) -> FloatArray:
        noise = rng.standard_normal(self._membership.shape[1])
        return self._membership @ self._solve_autoregression(noise)


class GivenCovariance(Covariance):
    """A covariance from a positive semi-definite `matrix`, with one row per row of data."""

    def __init__(self, matrix: Any) -> None:
        array = self._matrix = np.asarray(matrix, dtype=float)
        is_square = array.ndim == 2 and len(array) == array.shape[1] and np.isfinite(array).all()
        if not is_square or np.abs(array - array.T).max() > 1e-8 * np.abs(array).max():
            raise InputError(
                f"A covariance matrix must be square, finite and symmetric. This one, of shape "
                f"{array.shape}, is not."
            )
        super().__init__(len(array), variance=1.0, share=1.0)
        values, vectors = np.linalg.eigh(array)
        if values[0] < -1e-8 * values[-1]:
            raise InputError(
                f"The matrix has the eigenvalue {values[0]:.3g}, so it is no covariance. "
                "Give a positive semi-definite one."
            )
        self._root = vectors * np.sqrt(np.maximum(values, 0))

    def _multiply_structure(self, columns: FloatArray) -> FloatArray:
        return self._matrix @ columns

    def _sample_structure(self, rng: np.random.Generator) -> FloatArray:
        return self._root @ rng.standard_normal(self.size)


def as_covariance(covariance: Any, row_count: int | None = None) -> Covariance:
    """Return a `Covariance` or matrix as a `Covariance`, whose size must equal `row_count`."""
    result = covariance if isinstance(covariance, Covariance) else GivenCovariance(covariance)
    if row_count is not None and result.size != row_count:
        raise InputError(
            f"The covariance is for {result.size} rows, but {row_count} are used. Give one for the "
            "rows in use, in their order."
        )
    return result


def _build_membership(codes: FloatArray, name: str) -> Any:
    if (codes < 0).any():
        raise InputError(f"{(codes < 0).sum()} of the {name} are missing. Drop those rows.")
    return sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))


def _validate_parameter(name: str, value: float, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise InputError(f"{name} is {value}. It must be {expected}.")
