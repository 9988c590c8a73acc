"""The service on Kafka: its topics, its Faust consumer and its producer."""
