"""What to rent for a job, worked out from what earlier runs of it reported. Pure."""
