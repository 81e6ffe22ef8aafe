"""Dataset checks, near-duplicates and leaks."""
