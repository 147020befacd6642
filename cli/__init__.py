"""The `turnlog` command, which parses arguments, calls the other packages and prints the results."""
