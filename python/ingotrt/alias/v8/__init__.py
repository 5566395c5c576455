"""A folder to put on the path: it holds the alias, and a record of its version for importlib.metadata."""
