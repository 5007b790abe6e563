"""scikit-learn estimators that take a formula, a family, weights and a splitter for tuning."""

from cv_schemes.lazy_imports import build_lazy_exports
from model_zoo.registry import MODELS

_exports = {
    "model_zoo.registry": ["model_for", "restore"],
    "model_zoo.stacking.adapters": ["OnColumns"],
    "model_zoo.stacking.classifier": ["Classifier"],
}
for _module, _name in (entry.estimator.split(":") for entry in MODELS.values()):
    _exports.setdefault(f"model_zoo.{_module}", []).append(_name)

__all__, __getattr__, __dir__ = build_lazy_exports(__name__, _exports)
