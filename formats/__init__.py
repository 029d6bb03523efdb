"""Moves arrays to and from files."""
