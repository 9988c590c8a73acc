"""The batch step, which Kafka, HTTP, `replay` and the Python engine all call."""
