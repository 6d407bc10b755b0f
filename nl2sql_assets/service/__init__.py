"""The results API and its viewer."""
