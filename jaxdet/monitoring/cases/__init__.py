"""The verdicts that are kept for review, with their frames, and the reviews themselves."""
