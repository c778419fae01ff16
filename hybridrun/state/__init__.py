"""What the scheduler knows, and how each event changes it. Pure: no clock and no I/O."""
