"""The processors are the workers that turn one topic into another: the stamper and the projector."""
