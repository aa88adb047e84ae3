"""Intervals for Stan models that hold their level when the model is wrong."""

from importlib import import_module
from typing import Any

from sandwich_stan.errors import SandwichError, SandwichWarning

__version__ = "0.1.0"

# Each name is imported on first use: SciPy, xarray and Matplotlib take longer to load than a small fit.
_HOMES = {
    "adjust": "workflow.adjust",
    "bootstrap": "workflow.bootstrap",
    "compare": "workflow.compare",
    "coverage": "workflow.coverage",
    "doctor_visits": "workflow.program.bundled",
    "explain": "workflow.explain",
    "optimize": "workflow.optimize",
    "sample": "workflow.sample",
    "temper": "workflow.temper",
    "load": "results.storage",
    "SandwichEstimate": "results.estimate",
    "SandwichFit": "results.fit",
    "plot_comparison": "results.plots",
    "plot_coverage": "results.plots",
    "plot_influence": "results.plots",
    "plot_intervals": "results.plots",
    "plot_pair": "results.plots",
    "plot_predictions": "results.plots",
    "plot_spectrum": "results.plots",
}

__all__ = ["SandwichError", "SandwichWarning"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
