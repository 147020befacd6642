"""Each module here works around a bug or quirk of a program of the local stack, and says when it can be removed."""
