"""The background work of a worker. `streams/server.py` lists when each task runs."""
