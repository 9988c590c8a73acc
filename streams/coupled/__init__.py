"""Judges, tutors and opponents in the stream: solving, alerts, advice and what users read."""
