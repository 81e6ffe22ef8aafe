"""Devices, compilation, and the choice of operations for each platform."""
