"""The covariance kernels of the declared dependence, and their description."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cv_schemes.dependence.base import Dependence
from cv_schemes.dependence.kernels import CovarianceKernel, build_survey_kernel
from cv_schemes.dependence.registry import build_dependences, list_group_columns
from cv_schemes.dependence.units import is_nested
from cv_schemes.encoding import encode_groups
from cv_schemes.errors import InputError
from cv_schemes.typing import FloatArray
from model_zoo.formula.coordinates import list_undeclared_coordinates
from workbench.reading import as_id
from workbench.results.base import MethodDescription
from workbench.study import Study

# Fewer periods than this cannot estimate a Driscoll-Kraay covariance.
MIN_PERIOD_COUNT = 10
BELL_MCCAFFREY = (
    "Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear "
    "regression with multi-stage samples. Survey Methodology 28(2)."
)


def build_kernels(
    study: Study, residuals: FloatArray, also: Sequence[CovarianceKernel] = ()
) -> list[CovarianceKernel]:
    """Build a kernel for each kind of dependence.

    A spatial smooth implies spatial dependence, because it leaves the short-range part of that
    dependence in the residuals.

    Parameters
    ----------
    study : Study
    residuals : array
        They set the bandwidths.
    also : list of CovarianceKernel
        Further kernels to include.

    Returns
    -------
    list of CovarianceKernel
        Without clusters that are nested in others (classes in schools).
    """
    splitters = [*study.dependence, *list_undeclared_coordinates(study.formula, study.dependence)]
    sources = build_dependences(splitters, study.X, context=study.dependence)
    sources = [source for source in sources if not _is_absorbed_short_time(study, source)]
    # Two schemes on the same columns, such as blocks and targets, declare one dependence.
    kernels = ((source.columns, source.build_kernel(residuals)) for source in sources)
    declared = list({(*columns, k.description, k.cost): k for columns, k in kernels}.values())
    if study.config.strata is not None:  # First, so that it supersedes its units' plain clusters.
        declared.insert(0, _build_design_kernel(study, study.config.strata))
    selected: list[CovarianceKernel] = []
    for kernel in sorted([*declared, *also], key=lambda k: (k.kernel is not None, k.site_count)):
        is_inside = (is_nested(kernel.sites, outer.sites) for outer in selected)
        if kernel.kernel is not None or not any(is_inside):
            selected.append(kernel)
    return selected


def _is_absorbed_short_time(study: Study, source: Dependence) -> bool:
    """Return whether `source` is the time of a short panel whose period effects are absorbed.

    Those effects remove the shocks that a period's rows share, and the panel's clusters allow for
    serial correlation.
    """
    if source.column_type != "time" or source.panel is None:
        return False
    periods = encode_groups(study.X, source.columns)
    factors = (encode_groups(study.X, list(columns)) for columns in study.formula.absorbed)
    return periods.max() + 1 < MIN_PERIOD_COUNT and any(is_nested(f, periods) for f in factors)


def _build_design_kernel(study: Study, strata: str) -> CovarianceKernel:
    """Read the design from all input rows, so that the study's rows are a domain of the sample."""
    groups = next(iter(list_group_columns(study.dependence)), [])
    names = [name for name in groups if name != strata] or groups
    ids = pd.DataFrame({name: as_id(study.input_table, name) for name in [strata, *names]})
    is_sampled = ids.notna().all(axis=1).to_numpy()
    ids = ids[is_sampled]
    codes = encode_groups(ids, [strata])
    units = encode_groups(ids, list(ids)) if names else np.arange(len(ids))
    if units.max() == codes.max():
        raise InputError(
            f"Each of the {codes.max() + 1:,} strata of {strata!r} has one sampling unit. Give the "
            "coarser column to --strata and the units within it to --group, or omit --strata."
        )
    rows = (np.cumsum(is_sampled) - 1)[study.rows]
    return build_survey_kernel(codes, units, rows, ", ".join(names) or None)


def list_design_warnings(study: Study, kernels: Sequence[CovarianceKernel]) -> list[str]:
    """Return warnings about strata of one unit, and about strata that `kernels` do not use."""
    if (strata := study.config.strata) is None:
        return []
    if (design := next((kernel.design for kernel in kernels if kernel.design), None)) is None:
        return [f"The strata of {strata!r} are not used: their units lie in larger clusters."]
    if not (count := design.singleton_count):
        return []
    return [
        f"{count:,} of the {len(design.unit_counts):,} strata of {strata!r} "
        f"{'has' if count == 1 else 'have'} one sampling unit. Such a unit is centred at the "
        "overall mean, which is conservative (survey.lonely.psu = 'adjust' in R)."
    ]


def describe_covariance(kernels: Sequence[CovarianceKernel], classic: bool = False) -> str:
    """Return the words that follow "Standard errors are". `classic` selects HC1 over HC2."""
    if not kernels:
        return f"robust to unequal variances ({'HC1' if classic else 'HC2'}), for independent rows"
    return " and ".join(kernel.description for kernel in kernels)


def describe_covariance_method(kernels: Sequence[CovarianceKernel]) -> MethodDescription:
    """Return the methods paragraph and the references for a covariance with `kernels`."""
    text = f"Standard errors are {describe_covariance(kernels)}"
    references = tuple(kernel.reference for kernel in kernels if kernel.reference)
    if len(kernels) == 1 and kernels[0].design:
        text += ", by linearisation, with units treated as drawn with replacement."
        return MethodDescription(text, references)
    if kernels:
        has_clusters = any(kernel.kernel is None and not kernel.design for kernel in kernels)
        text += f", with a small-sample correction{' (CR2 for clusters)' if has_clusters else ''}"
    text += ". Intervals use Satterthwaite's degrees of freedom."
    return MethodDescription(text, (BELL_MCCAFFREY, *references))
