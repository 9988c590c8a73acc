"""Adaptive tests on a bank, on simulated subjects or on a log: names and files in, a table out.

>>> study = Study.simulated(items=200, subjects=100, length=10).with_noise(guess=0.25, slip=0.05)
>>> outcome = study.run(Method("fisher", "rat"))
>>> outcome.table().columns[:6]
['selector', 'estimator', 'step', 'mse', 'mse_low', 'mse_high']
"""

from ogive.analysis.simulate.methods import Method, Outcome
from ogive.analysis.simulate.study import Study
from ogive.analysis.simulate.synthetic import Synthetic, generate

__all__ = ["Method", "Outcome", "Study", "Synthetic", "generate"]
