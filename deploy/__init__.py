"""This package runs turnlog: it holds the local stack, and stands beside the files for production."""
