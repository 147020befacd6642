"""This package is the `turnlog` command. It parses arguments, calls the other packages and prints the results."""
