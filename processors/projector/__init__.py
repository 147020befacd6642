"""The projector: a Faust app that keeps every projection live."""
