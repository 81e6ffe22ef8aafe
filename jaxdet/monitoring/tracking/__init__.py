"""Following workers through time, and turning judgements into events."""
