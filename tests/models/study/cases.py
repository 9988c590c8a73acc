"""Small response models of every kind, and answers drawn from them."""

from functools import cache

import numpy as np

from ogive.models.study import IRT, SimulatedSubjects
from ogive.models.study.loss import AnswerMatrix

MODELS = ("irt", "noisy irt", "mirt", "ncdm")
ITEMS = 150


def training_log(model, subjects=600, length=40):
    random = np.random.default_rng(7)
    return SimulatedSubjects.draw(model, subjects, random).log(length, random)


@cache
def model_named(kind):
    if kind == "ncdm":
        from ogive.models.study.ncdm import train_ncdm

        truth = model_named("mirt")
        return train_ncdm(training_log(truth), truth.q_matrix)
    model = IRT.random(ITEMS, 3 if kind == "mirt" else 1)
    return model.with_noise(0.2, 0.05) if kind == "noisy irt" else model


def random_answers(model, subjects, length):
    """True abilities, and answers to items drawn at random."""
    random = np.random.default_rng(3)
    pupils = SimulatedSubjects.draw(model, subjects, random)
    log = pupils.log(length, random)
    return pupils.theta, AnswerMatrix.of(log.item.reshape(subjects, -1), log.score.reshape(subjects, -1))
