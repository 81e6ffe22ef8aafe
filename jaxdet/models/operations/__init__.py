"""Array operations, with an implementation for each platform."""
