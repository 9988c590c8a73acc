"""Evaluations as observability tools record them: OpenTelemetry, Langfuse, Phoenix and MLflow."""
