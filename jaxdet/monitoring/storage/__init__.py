"""The monitor's output directory and database."""
