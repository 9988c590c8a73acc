"""The service's own page: its templates, and what they show."""
