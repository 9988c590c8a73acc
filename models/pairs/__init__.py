"""Bradley-Terry for a whole table of pairwise comparisons: `fit_standings` at rest, `fit_ratings` in time."""

from .games import Games
from .ratings import Ratings, fit_ratings
from .standings import Standings, UnboundedError, fit_standings

__all__ = ["Games", "Ratings", "Standings", "UnboundedError", "fit_ratings", "fit_standings"]
