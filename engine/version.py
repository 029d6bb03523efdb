"""The release number, which packaging and lineage both read."""

VERSION = "0.1.0"
