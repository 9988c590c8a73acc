"""Stored estimates as users read them: summaries, trajectories, forecasts and leaderboards."""
