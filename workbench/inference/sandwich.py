"""Sandwich covariances of least-squares estimates, corrected for few independent units.

An estimate is ``(basis @ direction) @ y``, for an orthonormal basis of the design. Its estimated
variance is a quadratic form in the errors. The form's mean under independent errors gives the bias
correction, and its variance gives Satterthwaite's degrees of freedom (Bell and McCaffrey 2002).
The same algebra holds for any kernel, where it replaces fixed-b critical values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cv_schemes.dependence.kernels import CovarianceKernel, intersect_kernels
from cv_schemes.diagnostics.correlation import compute_intraclass_correlation
from cv_schemes.typing import FloatArray, IndexArray
from workbench.inference.whitening import Whitening

# Above this many multiplications, the moments allow only for the estimate's own direction.
MAX_MULTIPLICATIONS = 1e9
# A variance is not estimable if the residuals retain less than this fraction of it.
MIN_ESTIMABLE_FRACTION, MIN_CLUSTER_ESTIMABLE_FRACTION = 0.05, 0.9
MAX_BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class Covariance:
    """The covariance `matrix` of some estimates, and their `df`: NaN where not estimable."""

    matrix: FloatArray
    df: FloatArray

    @property
    def se(self) -> FloatArray:
        """The standard errors."""
        return np.sqrt(np.diag(self.matrix))


class Sandwich:
    """The covariance of linear functions of one regression, under all the kernels.

    Parameters
    ----------
    basis, residuals : arrays
        Orthonormal columns that span the design, and the residuals, both times the root weights.
    whitening : Whitening
        How the rows were weighted, and which fixed effects were absorbed.
    kernels : sequence of CovarianceKernel
        An empty sequence gives HC2, clusters give CR2, and a survey's give its design's covariance.
    """

    def __init__(
        self,
        basis: FloatArray,
        residuals: FloatArray,
        whitening: Whitening,
        kernels: Sequence[CovarianceKernel],
    ) -> None:
        if whitening.expansion is not None:
            whitening, effects = whitening.expansion
            basis = np.hstack([basis, effects])
        self.basis, self.residuals, self.whitening = basis, residuals, whitening
        self.is_independent = not kernels
        self.kernels = [
            replace(kernel, sites=kernel.sites[whitening.row_indices]) for kernel in kernels
        ] or [CovarianceKernel("rows", np.arange(len(basis)))]
        self._adjusted = [self._adjust_basis(kernel) for kernel in self.kernels]

    def compute_covariance(self, directions: FloatArray) -> Covariance:
        """Compute the covariance of some estimates.

        Parameters
        ----------
        directions : ndarray
            One column per estimate, in the coordinates of the basis.

        Returns
        -------
        Covariance
        """
        directions = np.pad(directions, [(0, self.basis.shape[1] - len(directions)), (0, 0)])
        pairs = zip(self.kernels, self._adjusted, strict=True)
        parts = [self._compute_one_way(*pair, directions) for pair in pairs]
        if len(parts) == 1:
            return parts[0]
        total = np.sum([part.matrix for part in parts], axis=0)
        influence, (row_count, column_count) = self.basis @ directions, self.basis.shape
        for index, kernel in enumerate(self.kernels[1:]):
            overlap = intersect_kernels(self.kernels[index], kernel)
            absorbed = _compute_absorbed_fraction(overlap, self.whitening, influence)
            residual_df = (1 - absorbed) * max(row_count - column_count, 1)
            scale = row_count / np.where(residual_df > 0, residual_df, np.nan)
            total -= self._compute_meat(overlap, influence) * np.sqrt(np.outer(scale, scale))
        variances = np.array([np.diag(part.matrix) for part in parts])
        dfs = np.array([part.df for part in parts])
        # Subtracting overlaps can overcorrect by chance (MacKinnon, Nielsen and Webb 2024).
        variance = np.maximum(np.diag(total), variances.max(axis=0))
        with np.errstate(invalid="ignore"):
            # Close to Banerjee's (1961) critical value. Satterthwaite's is too small here, as it
            # gives a part with few units little weight just when that part is underestimated.
            df = variances.sum(axis=0) / (variances / dfs).sum(axis=0)
        largest = parts[int(np.bincount(variances.argmax(axis=0)).argmax())]
        return Covariance(_rescale_diagonal(_clip_eigenvalues(total, largest.matrix), variance), df)

    def _adjust_basis(self, kernel: CovarianceKernel) -> FloatArray:
        if kernel.kernel is not None:
            return self.basis
        if self.is_independent:
            leverage = np.einsum("ij,ij->i", self.basis, self.basis)
            return self.basis * _invert_square_roots(1 - leverage)[:, None]
        return _apply_cr2_adjustment(self.basis, kernel.sites)

    def _compute_meat(self, kernel: CovarianceKernel, influence: FloatArray) -> FloatArray:
        totals = kernel.sum_by_site(influence, self.residuals)
        return totals.T @ kernel.apply_weights(totals)

    def _compute_one_way(
        self, kernel: CovarianceKernel, adjusted: FloatArray, directions: FloatArray
    ) -> Covariance:
        influence = np.asfortranarray(adjusted @ directions)
        matrix = self._compute_meat(kernel, influence)
        if kernel.is_binary:
            # Such a kernel is not positive definite, and can cancel the variance by chance.
            floor = self._compute_meat(CovarianceKernel("sites", kernel.sites), influence)
            variance = np.maximum(np.diag(matrix), np.diag(floor))
            matrix = _rescale_diagonal(_clip_eigenvalues(matrix, floor), variance)
        correlation = 0.0
        if kernel.kernel is None and not self.is_independent:
            correlation = float(np.clip(np.nan_to_num(self._estimate_correlation(kernel)), 0, 0.99))
        expected, df = self._compute_moments(kernel, directions, influence, correlation)
        absorbed = _compute_absorbed_fraction(kernel, self.whitening, influence)
        fraction = np.minimum(expected, 1) - absorbed
        is_estimable = fraction >= MIN_ESTIMABLE_FRACTION
        if kernel.kernel is None:
            is_estimable &= expected >= MIN_CLUSTER_ESTIMABLE_FRACTION
        if kernel.design:
            totals = kernel.sum_by_site(self.basis @ directions, self.residuals)
            df = np.where(is_estimable, kernel.design.df, np.nan)
            return Covariance(kernel.design.compute_covariance(totals), df)
        fraction, df = np.where(is_estimable, [fraction, df], np.nan)
        scale = 1 / fraction / kernel.compute_retained_fraction(influence)
        return Covariance(matrix * np.sqrt(np.outer(scale, scale)), df)

    def _estimate_correlation(self, kernel: CovarianceKernel) -> float:
        """Return the residuals' intraclass correlation in the clusters of `kernel`."""
        return compute_intraclass_correlation(self.residuals, kernel.sites).estimate

    def _get_loadings(self, kernel: CovarianceKernel, influence: FloatArray) -> FloatArray:
        """Return the loading of each row's error on its cluster's random intercept."""
        return np.ones(len(influence))

    def _compute_moments(
        self, kernel: CovarianceKernel, directions: FloatArray, influence: FloatArray, icc: float
    ) -> FloatArray:
        """Return, per estimate, the sandwich's mean as a fraction of the variance, and its df.

        The intraclass correlation `icc` and unequal sampling weights lower the degrees of freedom.
        """
        basis, sampling = self.basis, self.whitening.sampling_weights
        weights = sampling[self.whitening.row_indices] if np.ptp(sampling) > 0 else None
        row_count, column_count = basis.shape
        column_cost = kernel.cost + kernel.site_count * column_count
        is_exact = len(directions.T) * column_count * column_cost <= MAX_MULTIPLICATIONS
        leverage = np.einsum("ij,ij->i", basis, basis)
        moments = np.zeros((2, len(directions.T)))
        for j, (direction, row_influence) in enumerate(zip(directions.T, influence.T, strict=True)):
            variance, squares = direction @ direction, row_influence**2
            if not squares.sum() > 1e-12 * variance:
                continue
            fitted = basis if is_exact else (basis @ direction / np.sqrt(variance))[:, None]
            totals = kernel.sum_by_site(fitted, row_influence)
            mean, square_trace = _compute_traces(kernel, squares, totals)
            df = mean**2 / max(square_trace, 1e-12 * variance**2)
            if icc and mean > 1e-6 * variance:
                root = self._get_loadings(kernel, row_influence)
                root = root if weights is None else root * np.sqrt(weights)
                arrays = row_influence, totals, fitted, root
                df = min(df, _compute_random_intercept_df(kernel, *arrays, icc))
            if weights is not None:
                parts = squares * weights
                df = min(df, parts.sum() ** 2 / kernel.compute_square_sum(parts))
            if not is_exact and kernel.kernel is None and kernel.site_count == row_count:
                mean = squares @ (1 - leverage)
            elif not is_exact and kernel.kernel is None:
                mean = squares.sum() - np.sum(kernel.sum_by_site(basis, row_influence) ** 2)
            elif not is_exact:
                mean *= (row_count - column_count) / (row_count - 1)
            moments[:, j] = mean / variance, max(df, 1)
        return moments


class ClassicSandwich(Sandwich):
    """HC1 for independent rows, as interflex reports it, with the degrees of freedom of HC2."""

    def compute_covariance(self, directions: FloatArray) -> Covariance:
        """Return the HC1 covariance of the estimates in the columns of `directions`."""
        from statsmodels.regression.linear_model import OLS

        model = OLS(self.residuals, self.basis, hasconst=False)
        row_count, column_count = self.basis.shape
        model.df_resid = max(row_count - column_count - count_effects(self.whitening.absorbed), 1)
        matrix = directions.T @ model.fit().cov_HC1 @ directions
        return Covariance(matrix, super().compute_covariance(directions).df)


def count_effects(factors: Sequence[IndexArray]) -> int:
    """Count the parameters of absorbed factors, which share one intercept.

    Parameters
    ----------
    factors : sequence of ndarray
        Each row's level, coded from 0, per factor.

    Returns
    -------
    int
    """
    return sum(int(codes.max()) for codes in factors) + bool(factors)


def _compute_absorbed_fraction(
    kernel: CovarianceKernel, whitening: Whitening, influence: FloatArray
) -> FloatArray:
    """Return, per estimate, the fraction of its variance that absorbed effects remove.

    Effects within sites remove none, nor do those of single rows. It is exact for one factor,
    unless the kernel is too costly to apply to each group: then only pairs within sites count.
    """
    retained, w = np.ones(influence.shape[1]), whitening.weights
    for codes in whitening.absorbed:
        loadings = np.sqrt(w / np.bincount(codes, w)[codes])
        shape = (kernel.site_count, int(codes.max()) + 1)
        for j, row_influence in enumerate(influence.T):
            totals = sparse.csr_array((row_influence * loadings, (kernel.sites, codes)), shape)
            cost = kernel.cost * totals.nnz / kernel.site_count
            is_exact = sparse.issparse(kernel.kernel) and cost <= MAX_MULTIPLICATIONS / 10
            absorbed = (totals * (kernel.apply_weights(totals) if is_exact else totals)).sum()
            retained[j] *= max(1 - absorbed / (row_influence @ row_influence or 1), 0)
    return 1 - retained


def _compute_traces(
    kernel: CovarianceKernel, squares: FloatArray, totals: FloatArray
) -> tuple[float, float]:
    """Return tr(AM) and tr(AMAM), for the influence-scaled kernel A and residual maker M."""
    smoothed = kernel.apply_weights(totals)
    inner = totals.T @ smoothed
    site_variances = np.bincount(kernel.sites, squares, len(totals))
    crossed = site_variances @ np.einsum("ij,ij->i", smoothed, smoothed)
    square_trace = kernel.compute_square_sum(squares) - 2 * crossed + np.sum(inner**2)
    return squares.sum() - np.trace(inner), square_trace


def _compute_random_intercept_df(
    kernel: CovarianceKernel,
    influence: FloatArray,
    totals: FloatArray,
    basis: FloatArray,
    root: FloatArray,
    correlation: float,
) -> float:
    """Return the df if each cluster has a random intercept (Imbens and Kolesar 2016).

    The clusters' scores then have the covariance diag(site_variances) + totals @ other.T, plus the
    transpose of the second term. `root` is each whitened row's loading on the intercept.
    """
    sums, loadings = np.bincount(kernel.sites, influence * root), kernel.sum_by_site(basis, root)
    idiosyncratic = 1 - correlation
    site_variances = idiosyncratic * np.bincount(kernel.sites, influence**2) + correlation * sums**2
    other = (correlation * totals @ (loadings.T @ loadings) - idiosyncratic * totals) / 2
    other -= correlation * sums[:, None] * loadings
    diagonal, inner = np.einsum("ij,ij->i", totals, other), totals.T @ other
    low_rank = np.sum(inner * inner.T) + np.sum((totals.T @ totals) * (other.T @ other))
    square_trace = site_variances @ site_variances + 4 * site_variances @ diagonal + 2 * low_rank
    return (site_variances.sum() + 2 * diagonal.sum()) ** 2 / square_trace


def _apply_cr2_adjustment(basis: FloatArray, sites: IndexArray) -> FloatArray:
    """Return each cluster's rows times (I - H)^(-1/2). Clusters of one size form a batch."""
    adjusted = np.empty_like(basis)
    order = np.argsort(sites, kind="stable")
    sizes = np.bincount(sites)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        clusters = order[starts[sizes == size, None] + np.arange(size)]
        batch_count = min(1 + clusters.size * basis.shape[1] // MAX_BATCH_CELLS, len(clusters))
        # The smaller of a block's two cross-products gives the same result.
        is_tall = size > basis.shape[1]
        for indices in np.array_split(clusters, batch_count):
            blocks = basis[indices].mT if is_tall else basis[indices]
            leverage, axes = np.linalg.eigh(blocks @ blocks.mT)
            blocks = (axes * _invert_square_roots(1 - leverage)[:, None, :]) @ (axes.mT @ blocks)
            adjusted[indices] = blocks.mT if is_tall else blocks
    return adjusted


def _invert_square_roots(values: FloatArray) -> FloatArray:
    return np.where(values > 1e-8, 1 / np.sqrt(np.maximum(values, 1e-8)), 0)


def _clip_eigenvalues(matrix: FloatArray, floor: FloatArray) -> FloatArray:
    """Return `matrix`, raised to `floor` in each direction where it is below."""
    matrix, floor = np.nan_to_num(matrix), np.nan_to_num(floor)
    scale = np.sqrt(np.diag(floor))
    scale = np.outer(*[np.where(scale > 0, scale, 1)] * 2)
    excess, axes = np.linalg.eigh((matrix - floor) / scale)
    return floor + (axes * np.maximum(excess, 0)) @ axes.T * scale


def _rescale_diagonal(matrix: FloatArray, variance: FloatArray) -> FloatArray:
    old = np.diag(matrix)
    scale = np.sqrt(variance / np.where(old > 0, old, 1))
    return matrix * np.outer(scale, scale)
