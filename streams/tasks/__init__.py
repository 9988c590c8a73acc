"""The background work of a worker. `streams/app.py` lists when each task runs."""
