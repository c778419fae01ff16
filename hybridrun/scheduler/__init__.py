"""The one process that owns the state: its loop, its database, its effects and its API."""
