"""This package holds the code that the tests share."""
