"""Parties that are measured through each other: subjects, judges, tutors and opponents."""
