"""Optimizer construction, schedules and the update."""
