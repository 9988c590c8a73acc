"""What users send and get back: responses, decisions, alerts and settings."""
