"""What moves: events, files, the batch step, the service and its clients."""
