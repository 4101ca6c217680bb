"""`python -m digitus`."""

from digitus.cli import main

main()
