"""Validate and improve a regression whose rows are not independent."""

from cv_schemes.lazy_imports import build_lazy_exports

__all__, __getattr__, __dir__ = build_lazy_exports(
    __name__,
    {
        "cv_schemes.errors": ["InputError", "WorkbenchWarning"],
        "workbench.steps.models.holdout": ["open_holdout"],
        "workbench.steps.models.comparison": ["compare_models"],
        "workbench.steps.pipeline": ["run"],
        "workbench.steps.folds": ["folds"],
        "workbench.steps.forest_tests": ["forest_tests"],
        "workbench.steps.coefficients": ["coefficients"],
        "workbench.report.journal": ["regression_table"],
        "workbench.steps.effects": ["marginal_effects"],
        "workbench.steps.interaction": ["interaction"],
        "workbench.prediction.predict": ["predict"],
        "workbench.report.prediction_map": ["map_predictions"],
        "workbench.reading": ["read"],
        "workbench.steps.schemes": ["compare_schemes", "covariance_optimism", "diagnose"],
        "workbench.steps.refit.explanation": ["explain"],
        "workbench.steps.refit.step": ["refit"],
        "workbench.steps.score": ["score_predictions"],
        "workbench.study": ["Study", "StudyConfig"],
    },
)
