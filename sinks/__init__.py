"""The workers that flush topics to storage."""
