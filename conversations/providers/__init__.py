"""Each module here reads one provider's format."""
