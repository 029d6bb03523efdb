"""What a peer's process runs. It is imported there as `peer`, and must never import matmill."""

EXIT_SKIPPED = 75
