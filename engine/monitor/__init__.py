"""Finds changes in subjects, judges, tutors and items, and keeps their alerts."""
