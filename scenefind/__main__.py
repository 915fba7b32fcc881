"""The entry point of `python -m scenefind`."""

from scenefind.cli import main

main()
