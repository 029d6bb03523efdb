"""Parses a program into instructions, and interprets them."""
