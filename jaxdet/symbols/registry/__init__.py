"""Codes, the register that assigns them to workers, and printable sheets."""
