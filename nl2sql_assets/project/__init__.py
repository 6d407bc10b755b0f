"""The project folder: its config and its plans."""
