"""The stamper turns events into numbered and chained rows.

Start with `step.py`. The rules of stamping itself are a pure function, in `turnlog.integrity.stamping`.
"""
