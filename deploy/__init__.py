"""Ways to run turnlog: the local stack, and the files for production."""
