"""Training jobs on your own GPUs first, and on spot instances when the queue backs up.

`hybridrun.train` is public. Every other module is private and may change in any release.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
