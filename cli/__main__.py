"""`python -m turnlog.cli`, which is the same as `turnlog`."""

from turnlog.cli.main import main

main()
