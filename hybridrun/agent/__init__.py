"""The program that runs attempts on a machine, and carries on when the scheduler is away."""
