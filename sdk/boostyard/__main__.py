"""Runs the command line as `python -m boostyard`."""

from boostyard.cli import main

main()
