"""Measuring verdicts, the cascade and sticker reading against labels."""
