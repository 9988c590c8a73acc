"""Keeps subjects' stored trajectories and registered forecasts up to date."""
