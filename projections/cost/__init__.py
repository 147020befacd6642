"""The tokens of model calls, their prices, and the reports that add them up."""
