"""Models of ability over time, behind one interface: `fit` on the start of a log, then `predict` all of it.

>>> import numpy as np
>>> zeros, clock = np.zeros(40, int), np.arange(40.0)
>>> log = TracingLog(subject=zeros, item=zeros, skills=zeros[:, None], score=1.0 * (clock > 9), clock=clock)
>>> expected = model_named("bkt").fit(log[:30]).predict(log).expected
>>> bool(expected[5] < 0.3), bool(expected[35] > 0.9)
(True, True)
"""

from importlib import import_module

from .log import NO_SKILL, Trace, TracingLog, TrajectoryModel

__all__ = ["DEFAULT_MODELS", "MODELS", "NO_SKILL", "Trace", "TracingLog", "TrajectoryModel", "model_named"]

# Imported on use, since two of them wait for torch.
MODELS = {
    "filter": ("filtered", "ServiceFilter"),
    "elo": ("elo", "Elo"),
    "growth": ("growth", "LinearGrowth"),
    "walk": ("walk", "RandomWalk"),
    "gp": ("gp", "GaussianProcess"),
    "changepoint": ("changepoint", "Changepoint"),
    "gru": ("recurrent", "Recurrent"),
    "bkt": ("bkt", "BKT"),
    "bkt-forget": ("bkt", "ForgettingBKT"),
}
DEFAULT_MODELS = tuple(name for name in MODELS if name != "bkt-forget")


def model_named(name: str) -> type[TrajectoryModel]:
    if name not in MODELS:
        raise ValueError(f"there is no model {name!r}; there are: {', '.join(MODELS)}")
    module, kind = MODELS[name]
    model: type[TrajectoryModel] = getattr(import_module(f".{module}", __name__), kind)
    return model
