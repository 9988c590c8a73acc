"""Whether practice caused a gain, and when to measure next, from files or a table of responses."""

from ogive.analysis.learning.gains import Learning, learning
from ogive.analysis.learning.planning import Conditions, schedule

__all__ = ["Conditions", "Learning", "learning", "schedule"]
