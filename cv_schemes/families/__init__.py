"""Outcome distributions. To add one, subclass `Family` and list it in `FAMILIES`."""

import re

from cv_schemes.errors import require_names
from cv_schemes.families.base import ExportNames, Family
from cv_schemes.families.canonical import Binomial, Gaussian, Poisson, Quasibinomial
from cv_schemes.families.multiclass import MulticlassFamily, Multinomial, Ordinal
from cv_schemes.families.negative_binomial import NegativeBinomial
from cv_schemes.families.tweedie import Gamma, Tweedie

__all__ = [
    "FAMILIES",
    "Binomial",
    "ExportNames",
    "Family",
    "Gamma",
    "Gaussian",
    "MulticlassFamily",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Quasibinomial",
    "Tweedie",
    "get_family",
]

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        Gaussian(),
        Binomial(),
        Quasibinomial(),
        Poisson(),
        NegativeBinomial(),
        Gamma(),
        Tweedie(),
        Ordinal(),
        Multinomial(),
    )
}
_SPECIFICATION = re.compile(r"(\w+) *\( *(-?\d*\.?\d+(?:e[-+]?\d{1,2})?) *\)")


def get_family(name: str) -> Family:
    """Return the family called `name`, or raise `InputError` with the known names.

    Parameters
    ----------
    name : str
        A key of `FAMILIES`. A number in brackets fixes the family's parameter.

    Returns
    -------
    Family

    Examples
    --------
    >>> get_family("tweedie(1.5)").shape_parameters
    {'power': 1.5}
    """
    if match := _SPECIFICATION.fullmatch(str(name)):
        return get_family(match[1]).fix_parameter(float(match[2]))
    require_names([name], FAMILIES, "family")
    return FAMILIES[name]
