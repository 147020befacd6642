"""This module makes `python -m turnlog.cli` the same as `turnlog`."""

from turnlog.cli.main import main

main()
