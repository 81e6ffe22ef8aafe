"""Summaries, annotated frames and the HTML report."""
