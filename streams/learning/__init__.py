"""Whether practice caused a gain, and when to measure next, from files or a table of responses."""

from .analysis import Learning, learning
from .planning import Conditions, schedule

__all__ = ["Conditions", "Learning", "learning", "schedule"]
