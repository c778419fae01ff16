"""`python -m hybridrun`."""

from hybridrun.cli import main

main()
