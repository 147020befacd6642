"""Each module here works around a quirk of another project, and says when it can be removed.

The other workarounds are in `turnlog.runtime.workarounds`, which the formats may not import.
"""
