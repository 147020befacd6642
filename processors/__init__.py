"""The workers that turn one topic into another: the stamper and the projector."""
