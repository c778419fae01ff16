"""The scheduler's own state and policy on a virtual clock, with a plain model of the cloud."""
