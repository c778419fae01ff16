"""Finding what was forgotten in a cloud account, and ending only what may be ended."""
