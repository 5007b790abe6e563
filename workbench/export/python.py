"""The regression in Python, for statsmodels."""

from itertools import batched
from typing import ClassVar

from workbench.export.base import Dialect, format_terms, wrap_items
from workbench.export.regression import DATA_FILE_NAME, ExportTerm, Regression

# patsy's parser recurses once per term of an unbracketed sum.
MAX_SUM_LENGTH = 100


class PythonDialect(Dialect):
    """Generates a script for statsmodels."""

    file_name, power, prefix = "refit_statsmodels.py", "**", "np."
    functions: ClassVar = {"pmin": "np.minimum({}, {})", "pmax": "np.maximum({}, {})"}

    def format_column(self, name: str) -> str:
        return f'data["{name}"]'

    def format_loading(self, csv_text: str | None) -> list[str]:
        if csv_text is None:
            module = "from pathlib import Path"
            source = f'Path(globals().get("__file__", "")).parent / "{DATA_FILE_NAME}"'
        else:
            module, source = "from io import StringIO", f'StringIO("""{csv_text}""")'
        return [
            module,
            "",
            "import numpy as np",
            "import pandas as pd",
            "import statsmodels.api as sm",
            "import statsmodels.formula.api as smf",
            "",
            f"source = {source}",
            "data = dict(pd.read_csv(source, dtype=float))",
        ]

    def format_factor(self, name: str, labels: list[str]) -> str:
        codes = f"{self.format_column(name)}.astype(int) - 1"
        factor = f"pd.Categorical.from_codes({codes}, [{self.format_strings(labels)}])"
        return self.format_assignment(name, factor)

    def format_fit(self, regression: Regression) -> list[str]:
        if regression.classes:
            return self._format_class_fit(regression)
        weights, offset, random = regression.weights, regression.offset, regression.random_terms
        is_least_squares, result = regression.family.is_least_squares, "params"
        if random and (len(random) > 1 or not is_least_squares or weights):
            return []
        imports = []
        if regression.strata:
            imports = ["from statsmodels.discrete.conditional_models import ConditionalLogit"]
            function, method = "ConditionalLogit.from_formula", 'method="newton"'
            options = [f'groups="{regression.strata}"']
            options += [f"offset={self.format_column(offset)}"] if offset else []
        elif random:
            effects = [str(int(random[0].has_intercept)), *format_terms(random[0].slopes)]
            function, method, result = "smf.mixedlm", 'method=["powell", "bfgs"]', "fe_params"
            options = [f'groups="{random[0].group}"', f're_formula="{" + ".join(effects)}"']
        elif is_least_squares:
            # The default pseudo-inverse truncates columns on very different scales.
            function, method = "smf.wls" if weights else "smf.ols", 'method="qr"'
            options = [f"weights={self.format_column(weights)}"] if weights else []
        else:
            function, method = "smf.glm", 'wls_method="qr"'
            names = regression.export_names
            options = [f"family=sm.families.{names.statsmodels}({names.statsmodels_arguments})"]
            options += [f"var_weights={self.format_column(weights)}"] if weights else []
            options += [f"offset={self.format_column(offset)}"] if offset else []
        return [
            *imports,
            "data = pd.DataFrame(data)",
            *self._format_absorbed(regression),
            f"formula = {_format_formula(regression)}",
            f"fit = {function}({', '.join(['formula', 'data', *options])}).fit({method})",
            *self._format_coefficients(regression, result),
        ]

    def _format_class_fit(self, regression: Regression) -> list[str]:
        """Neither `OrderedModel` nor `MNLogit` takes weights."""
        if regression.weights or (regression.family.is_ordered and not regression.terms):
            return []
        outcome, model = self.format_column(regression.outcome), regression.export_names.statsmodels
        program_names = [n for term in regression.terms for n in _list_names(regression, term)]
        if regression.family.is_ordered:
            module, options = "miscmodels.ordinal_model", ', distr="logit"'
            if regression.offset:
                options += f", offset={self.format_column(regression.offset)}"
            # The derivatives are numerical, so Newton's method needs a start near the optimum.
            fits = ['start = model.fit(method="bfgs", maxiter=10000, disp=False).params']
            fits += ['fit = model.fit(start, method="newton", disp=False)']
            thresholds = "model.transform_threshold_params(fit.params.to_numpy())[1:-1]"
            estimates = f"np.r_[fit.params[columns], {thresholds}]"
        else:
            module, options = "discrete.discrete_model", ""
            fits = ["fit = model.fit(maxiter=100, disp=False)"]
            program_names, estimates = (
                ["Intercept", *program_names],
                "np.ravel(fit.params.T[columns])",
            )
        return [
            f"from statsmodels.{module} import {model}",
            "data = pd.DataFrame(data)",
            f"{outcome} = {outcome}.cat.codes",
            f"formula = {_format_formula(regression)}",
            f"model = {model}.from_formula(formula, data{options})",
            *fits,
            f"columns = [{self.format_strings(program_names)}]",
            f"names = [{self.format_strings(regression.coefficient_names)}]",
            f"coefficients = pd.Series({estimates}, names)",
            "print(coefficients.to_string())",
        ]

    def _format_absorbed(self, regression: Regression) -> list[str]:
        """statsmodels neither absorbs factors nor drops their redundant dummies."""
        if not regression.absorbed:
            return []
        factors = f'data[[{self.format_strings(regression.absorbed)}]].astype("category")'
        return [
            "from scipy.linalg import orth",
            f"dummies = pd.get_dummies({factors}, dtype=float)",
            "fixed_effects = orth(dummies - dummies.mean())  # A basis without redundant columns.",
        ]

    def _format_coefficients(self, regression: Regression, result: str) -> list[str]:
        program_names = [n for term in regression.terms for n in _list_names(regression, term)]
        names = [name for term in regression.terms for name in term.coefficient_names]
        pairs = zip(program_names, names, strict=True)
        entries = [f"    {self.quote_text(a)}: {self.quote_text(b)}," for a, b in pairs if a != b]
        mapping = "\n".join(["{", *entries, "}"]) if entries else "{}"
        if regression.absorbed:
            result += f"[[{self.format_strings(program_names)}]]"
        return [f"coefficients = fit.{result}.rename({mapping})", "print(coefficients.to_string())"]


def _format_formula(regression: Regression) -> str:
    terms = format_terms(regression.terms) + ["fixed_effects"] * bool(regression.absorbed) or ["1"]
    if len(terms) > MAX_SUM_LENGTH:
        for batch in batched(range(len(terms)), MAX_SUM_LENGTH, strict=False):
            terms[batch[0]] = "(" + terms[batch[0]]
            terms[batch[-1]] += ")"
    terms = ["0", *terms] if regression.strata else terms
    right_side = ' + "\n    "'.join(wrap_items(terms, " + "))
    return f'(\n    "{regression.outcome} ~ {right_side}"\n)'


def _list_names(regression: Regression, term: ExportTerm) -> list[str]:
    """Return statsmodels' names for the columns of `term`."""
    for factor in regression.factors.keys() & term.variables:
        return [
            ":".join(f"{name}[T.{label}]" if name == factor else name for name in term.variables)
            for label in regression.factors[factor][1:]
        ]
    return format_terms([term])
