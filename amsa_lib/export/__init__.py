"""The files that the predict command writes."""
