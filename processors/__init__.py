"""The workers that turn one topic into another."""
