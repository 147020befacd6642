"""The `turnlog` command: argument parsing and printing."""
