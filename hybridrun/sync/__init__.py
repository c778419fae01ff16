"""Snapshots, the stores that hold them, and logs."""
