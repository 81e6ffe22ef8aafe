"""Naming workers by the stickers on their helmets."""
