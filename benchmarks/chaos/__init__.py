"""A seeded run of faults on real Kafka, Redis and workers, and an independent count of what came of it."""
