"""Ordinal and multinomial regression on a formula's design."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.families import get_family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.base import TrainingData
from model_zoo.classes import PresentClasses
from model_zoo.diagnostics import Diagnostic, DiagnosticKind, format_names
from model_zoo.formula import Centring, Design, parse
from model_zoo.linalg.class_fit import ClassFit, fit_classes
from model_zoo.linalg.class_likelihood import ClassLikelihood, build_likelihood
from model_zoo.linalg.irls import NON_CONVERGENCE, diagnose_design
from model_zoo.linalg.matrix import ModelMatrix

# The Hessian is dense, and is factorised at several steps of every fit.
MAX_PARAMETERS = 4_000


@dataclass(frozen=True, eq=False)
class ClassPredictor:
    """Predicts class probabilities from a design. Its methods are those of `LinearPredictor`.

    Parameters
    ----------
    design : Design
    coef : array of shape (columns, linear predictors)
    thresholds : array
        Empty for unordered classes.
    family : str
    present : PresentClasses
    offset : str, optional
        A formula's `offset_text`.
    """

    design: Design
    coef: FloatArray
    thresholds: FloatArray
    family: str
    present: PresentClasses
    offset: str | None = None

    @property
    def likelihood(self) -> ClassLikelihood:
        """The model of the present classes."""
        return build_likelihood(get_family(self.family), len(self.present.codes))

    def predict_link(self, frame: pd.DataFrame) -> FloatArray:
        """Return the linear predictors of `frame`, of shape (rows, linear predictors)."""
        link = np.repeat(self.coef[:1].T, len(frame), axis=1)
        for block in self.design.blocks:
            text = block.term.text
            coef = self.coef[self.design.slices[text]].T
            if block.width and not block.levels:  # One evaluation serves every linear predictor.
                link += np.dot(coef, block.to_dense(frame).T)
            elif block.width:
                shares = np.array(self.design.gaps[text]) if text in self.design.gaps else None
                for values, row in zip(link, coef, strict=True):
                    values += block.multiply(frame, row, shares)
        return (link + parse(self.offset).evaluate_offset(frame) if self.offset else link).T

    def predict(self, frame: pd.DataFrame) -> FloatArray:
        """Return the probabilities for the rows of `frame`, of shape (rows, classes)."""
        logs = self.likelihood.compute_log_probabilities(self.predict_link(frame), self.thresholds)
        return self.present.expand_probabilities(np.exp(logs))

    def unusual(self, frame: pd.DataFrame) -> dict[str, int]:
        """Count the rows of `frame` that lie outside the training data, by reason."""
        return self.design.unusual(frame)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data that `from_dict` reads."""
        arrays = {"coef": self.coef.tolist(), "thresholds": self.thresholds.tolist()}
        parts = {"design": self.design.to_dict(), "present": asdict(self.present)}
        return {"kind": "linear_classes", **vars(self), **arrays, **parts}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> ClassPredictor:
        """Restore a predictor from `saved`, the result of `to_dict`."""
        design, present = Design.from_dict(saved["design"]), PresentClasses(**saved["present"])
        coef, thresholds = (np.array(saved[key], dtype=float) for key in ("coef", "thresholds"))
        return cls(design, coef, thresholds, saved["family"], present, saved["offset"])


def fit_class_predictor(
    design: Design, training: TrainingData
) -> tuple[ClassPredictor, FloatArray, IndexArray]:
    """Fit the columns of `design` to the classes of `training`, and report diagnostics there.

    Parameters
    ----------
    design : Design
    training : TrainingData

    Returns
    -------
    predictor : ClassPredictor
    parameters : array
        Those of `predictor.likelihood`, for the columns of `design`.
    aliased : array of int
        The columns that were left out.
    """
    present, family = training.present_classes, training.family
    likelihood = build_likelihood(family, len(present.codes))
    if likelihood.link_count * design.width > MAX_PARAMETERS:
        raise design.make_width_error(
            f"The {family.name} family takes {MAX_PARAMETERS // likelihood.link_count:,} for "
            f"{likelihood.class_count} classes"
        )
    if likelihood.class_count == 1:
        coef, empty = np.zeros((design.width, likelihood.link_count)), np.zeros(0)
        predictor = ClassPredictor(design, coef, empty, family.name, present)
        return predictor, likelihood.join_parameters(coef, empty), np.arange(1, design.width)
    # `ModelMatrix` centres each column, which suffices without products and transformations.
    is_plain = all(len(t.factors) == 1 and t.factors[0].is_column for t in design.formula.terms)
    centring = None if is_plain else Centring(design, training.X)
    centred = centring.design if centring else design
    matrix = ModelMatrix.from_design(centred, training.X, absorb=False)
    y = present.compress_codes(training.y)
    fit = fit_classes(matrix, y, training.w, likelihood, training.offset)
    aliased = matrix.design_indices[fit.aliased]
    training.diagnostics += diagnose_design(design, aliased) + _diagnose_fit(
        design, likelihood, fit
    )
    coef, thresholds = likelihood.split_parameters(fit.parameters)
    coef, offset = matrix.expand_coefficients(coef), design.formula.offset_text
    predictor = ClassPredictor(centred, coef, thresholds, family.name, present, offset)
    uncentred = centring.build_coefficient_map(aliased) @ coef if centring else coef
    return predictor, likelihood.join_parameters(uncentred, thresholds), aliased


def compute_held_out_losses(matrix: ModelMatrix, training: TrainingData) -> FloatArray:
    """Fit `matrix` in each inner split of `training`, and score its test rows.

    Parameters
    ----------
    matrix : ModelMatrix
        The columns on all rows of `training`, without an absorbed factor.
    training : TrainingData

    Returns
    -------
    array of shape (rows,)
        Each row's deviance, summed over the splits that test it.
    """
    y, w, offset, family = training.y, training.w, training.offset, training.family
    losses = np.zeros(len(y))
    for train, test in training.splits:
        present = PresentClasses.from_outcome(y[train], training.class_count)
        probabilities = np.ones((len(test), 1))
        if len(present.codes) > 1:
            likelihood = build_likelihood(family, len(present.codes))
            codes = present.compress_codes(y[train])
            fit = fit_classes(matrix[train], codes, w[train], likelihood, offset[train])
            probabilities = likelihood.compute_probabilities(
                matrix[test], fit.parameters, offset[test]
            )
        losses[test] += family.deviance(y[test], present.expand_probabilities(probabilities))
    return losses


def tabulate_parameters(model: Any) -> pd.DataFrame:
    """Return the `parameters_` of the fitted `Linear` `model`, by class and term.

    Returns
    -------
    DataFrame
        The columns `class`, `term` and `coefficient`, which is NaN for an aliased column. A
        threshold's class is the one below it, and a slope that the classes share has none.
    """
    predictor, width = model.predictor_, model.design_.width
    columns = predictor.likelihood.get_parameter_columns(width)
    labels = np.array([*model.classes_[predictor.present.codes], None], dtype=object)
    names = np.array(model.design_.names, dtype=object)
    if len(predictor.thresholds):
        names[0] = "Threshold"
    return pd.DataFrame(
        {
            "class": labels[predictor.likelihood.get_parameter_classes(width)],
            "term": names[columns],
            "coefficient": np.where(np.isin(columns, model.aliased_), np.nan, model.parameters_),
        }
    )


def _diagnose_fit(design: Design, likelihood: ClassLikelihood, fit: ClassFit) -> list[Diagnostic]:
    diagnostics = [] if fit.converged else [NON_CONVERGENCE]
    if fit.separated_row_count:
        is_diverging = np.zeros(design.width, dtype=bool)
        is_diverging[likelihood.get_parameter_columns(design.width)[fit.is_diverging]] = True
        terms = format_names([t for t, span in design.slices.items() if is_diverging[span].any()])
        message = (
            f"Separation: in {fit.separated_row_count:,} rows a class is ruled out perfectly by "
            f"{terms}. Those coefficients have no finite estimate, and were held finite by adding "
            "half an observation of each such class."
        )
        diagnostics.append(Diagnostic(DiagnosticKind.SEPARATION, message, "classes"))
    return diagnostics
