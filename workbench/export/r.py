"""The regression in R, with fixest for absorbed effects and lme4 or glmmTMB for random ones."""

import re

from workbench.export.base import Dialect, format_terms, wrap_items
from workbench.export.regression import DATA_FILE_NAME, Regression


class RDialect(Dialect):
    """Generates a script for R."""

    file_name = "refit.R"

    def format_column(self, name: str) -> str:
        return f"data${name}"

    def format_assignment(self, name: str, expression: str) -> str:
        return f"data${name} <- {expression}"

    def quote_text(self, text: str) -> str:
        # An ASCII script parses in every locale. R's strings cannot hold NUL.
        escaped = re.sub(r'["\\]', r"\\\g<0>", text)
        escaped = re.sub(r"[^ -~]", lambda match: f"\\U{{{ord(match[0]) or 0xFFFD:x}}}", escaped)
        return f'"{escaped}"'

    def format_loading(self, csv_text: str | None) -> list[str]:
        if csv_text is not None:
            return [f'data <- read.csv(colClasses = "numeric", text = "{csv_text}")']
        return [
            "# This script's path under source() or Rscript; otherwise the working directory.",
            'script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))',
            'script <- gsub("~+~", " ", script, fixed = TRUE)',
            "for (frame in sys.frames()) if (is.character(frame$ofile)) script <- frame$ofile",
            f'paths <- file.path(c(dirname(script), "."), "{DATA_FILE_NAME}")',
            'data <- read.csv(c(paths[file.exists(paths)], paths)[1], colClasses = "numeric")',
        ]

    def format_factor(self, name: str, labels: list[str]) -> str:
        codes = f"{self.format_column(name)}, 1:{len(labels)}"
        factor = self.format_assignment(name, f"factor({codes}, c({self.format_strings(labels)}))")
        # The session's default contrasts may differ.
        return f'{factor}\ncontrasts({self.format_column(name)}) <- "contr.treatment"'

    def format_fit(self, regression: Regression) -> list[str]:
        terms = format_terms(regression.terms) or ["1"]
        terms += [f"offset({regression.offset})"] if regression.offset else []
        terms += [f"strata({regression.strata})"] if regression.strata else []
        for term in regression.random_terms:
            effects = " + ".join([str(int(term.has_intercept)), *format_terms(term.slopes)])
            terms.append(f"({effects} | {term.group})")
        right_side = " +\n    ".join(wrap_items(terms, " + "))
        right_side += f" | {' + '.join(regression.absorbed)}" if regression.absorbed else ""
        is_least_squares = regression.family.is_least_squares
        options = ["formula", "data = data"]
        family = regression.export_names
        mixed_family = (family.glmmtmb or family.lme4) if regression.random_terms else ""
        has_family = not (is_least_squares or regression.classes)
        options += [f"family = {mixed_family or family.r}"] if has_family else []
        if regression.weights:
            options.append(f"weights = {'~' * bool(regression.absorbed)}{regression.weights}")
        if regression.family.is_ordered:
            if len(regression.classes) < 3:  # polr refuses two classes.
                return []
            function, estimates = family.r, "c(coef(fit), fit$zeta)"
            options.append("control = list(reltol = 1e-15, maxit = 10000)")
        elif regression.classes:
            function, estimates = family.r, "c(t(coef(fit)))"
            options.append("reltol = 1e-15, maxit = 10000, MaxNWts = 1e6, trace = FALSE")
        elif regression.strata:
            function, estimates = "clogit", "coef(fit)"
            options = ["formula", "data = data", 'method = "exact"']
        elif regression.absorbed:
            function, estimates = f"fixest::{'feols' if is_least_squares else 'feglm'}", "coef(fit)"
            options.append("fixef.tol = 1e-10, collin.tol = 1e-13")
            options += [] if is_least_squares else ["glm.tol = 1e-10, glm.iter = 100"]
        elif regression.random_terms and family.glmmtmb:
            function, estimates = "glmmTMB::glmmTMB", "glmmTMB::fixef(fit)$cond"
        elif regression.random_terms:
            function = "lme4::lmer" if is_least_squares else "lme4::glmer"
            estimates = "lme4::fixef(fit, add.dropped = TRUE)"
        else:
            function, estimates = "lm" if is_least_squares else "glm", "coef(fit)"
            # Redundant columns are already omitted; the default tolerance would drop year^3 too.
            options.append("tol = 1e-13" if is_least_squares else "epsilon = 1e-10, maxit = 100")
        names = self.format_strings(regression.coefficient_names)
        return [
            *(["library(survival)"] if regression.strata else []),
            f"formula <- {regression.outcome} ~ {right_side}",
            f"fit <- {function}({', '.join(options)})",
            f"coefficients <- setNames({estimates}, c(\n    {names}))",
            "print(cbind(coefficients))",
        ]
