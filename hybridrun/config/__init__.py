"""Job files, inventories, and where hybridrun keeps its own files."""
