"""What to do next, and why a job waits. Pure: no clock and no I/O."""
