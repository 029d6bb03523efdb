"""Nodes, the tables of ops and reducers, and the rules that rewrite them."""
