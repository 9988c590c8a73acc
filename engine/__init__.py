"""The measurement that the service, `Engine` and `replay` share."""
