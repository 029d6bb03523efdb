"""Turns the graph into passes, from metadata alone."""
