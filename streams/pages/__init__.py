"""What the reports and the service's own page share: their frame and their plots."""
