"""The regression in Stata."""

import re
from itertools import pairwise
from typing import ClassVar

from cv_schemes.dependence.units import is_nested
from workbench.export.base import Dialect, wrap_items
from workbench.export.regression import DATA_FILE_NAME, ExportTerm, Regression


class StataDialect(Dialect):
    """Generates a Stata do-file."""

    file_name, comment = "refit.do", "*"
    functions: ClassVar = {
        "pmin": "min({}, {})",
        "pmax": "max({}, {})",
        "log2": "(log({}) / log(2))",
        "log1p": "log(1 + {})",
    }

    def format_column(self, name: str) -> str:
        return name

    def quote_text(self, text: str) -> str:
        # Text is only displayed, so macro, quote and comment delimiters can be replaced.
        return '"' + re.sub(r'["$`\\\x00-\x1f]|(?<=/)\*|(?<=\*)/|(?<=//)/', "_", text) + '"'

    def format_assignment(self, name: str, expression: str) -> str:
        return f"generate double {name} = {expression}"

    def format_loading(self, csv_text: str | None) -> list[str]:
        if csv_text is None:
            options = 'delimiters(",") varnames(1) case(preserve) asdouble clear'
            return [
                f"* First cd to the directory that holds {DATA_FILE_NAME}.",
                f'import delimited using "{DATA_FILE_NAME}", {options}',
            ]
        header, *rows = csv_text.splitlines()
        values = [row.replace(",", " ") for row in rows]
        return ["clear", f"input double({header.replace(',', ' ')})", *values, "end"]

    def format_factor(self, name: str, labels: list[str]) -> str:
        pairs = (f"{code} {self.quote_text(label)}" for code, label in enumerate(labels, 1))
        definitions = [f"label define {name} {line}, add" for line in wrap_items(pairs, " ")]
        definitions[0] = definitions[0].removesuffix(", add")
        return "\n".join([*definitions, f"label values {name} {name}"])

    def format_fit(self, regression: Regression) -> list[str]:
        names = regression.export_names
        if not (command := names.stata_mixed if regression.random_terms else names.stata):
            return []
        words = [regression.outcome, *(_format_term(regression, term) for term in regression.terms)]
        options = [f"offset({regression.offset})"] if regression.offset else []
        options += [names.stata_options] if names.stata_options else []
        if (dummies := regression.absorbed) and regression.family.is_least_squares:
            command, options, dummies = "areg", [f"absorb({dummies[0]})"], dummies[1:]
        words += [f"i.{name}" for name in dummies]
        words += [f"[pweight = {regression.weights}]"] if regression.weights else []
        if regression.strata:
            command, options = "clogit", [f"group({regression.strata})", *options]
        words += [f", {' '.join(options)}"] if options else []
        if regression.random_terms:
            # Stata has neither REML nor the Laplace approximation with sampling weights.
            if regression.weights or not (equations := _format_random_equations(regression)):
                return []
            method = "reml" if regression.family.is_least_squares else "intmethod(laplace)"
            equations[-1] += f" {method}" if "," in equations[-1] else f", {method}"
            words = [*words, *equations]
        return [" ///\n    ".join(wrap_items([command, *words], " ")).replace(" ,", ",")]


def _format_term(regression: Regression, term: ExportTerm) -> str:
    return "#".join(("ib1." if v in regression.factors else "c.") + v for v in term.variables)


def _format_random_equations(regression: Regression) -> list[str]:
    """Return the equations from the outermost group inwards; none if Stata cannot nest them."""
    terms = sorted(regression.random_terms, key=lambda term: term.codes.max())
    equations = []
    # Stata nests each equation in the one before it. A crossed factor is an effect of `_all`.
    while not all(is_nested(inner.codes, outer.codes) for outer, inner in pairwise(terms)):
        if (crossed := terms.pop(0)).slopes:
            return []
        equations.append(f"|| _all: R.{crossed.group}")
    for term in terms:
        slopes = [_format_term(regression, slope) for slope in term.slopes]
        options = [] if term.has_intercept else ["noconstant"]
        options += ["covariance(unstructured)"] if len(slopes) + term.has_intercept > 1 else []
        equation = " ".join([f"|| {term.group}:", *slopes])
        equations.append(f"{equation}, {' '.join(options)}" if options else equation)
    return equations
