"""Combine nodes. `run` is the way in; all else runs in a worker process."""
