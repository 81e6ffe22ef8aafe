"""Channel pruning: coupling, importance ranking, refitting and the report."""
