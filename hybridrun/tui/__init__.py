"""`hybridrun top`."""
