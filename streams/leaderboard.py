"""Ranks subjects from pairwise comparisons."""

from ogive.analysis.leaderboard import Leaderboard, leaderboard

__all__ = ["Leaderboard", "leaderboard"]
