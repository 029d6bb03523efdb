"""Runs passes: workers, the executor and the buffer pool."""
