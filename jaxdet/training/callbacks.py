"""Hooks that `jaxdet.train` calls with a run's metrics."""

from collections.abc import Mapping


class Callback:
    """Subclass it and override either method. Only process 0 of a job calls them."""

    def on_step_end(self, metrics: Mapping[str, float]) -> None:
        """Receive a row of `steps.csv`. Rows arrive in order, but in bulk and after their steps."""

    def on_epoch_end(self, metrics: Mapping[str, float]) -> None:
        """Receive a row of `metrics.csv`, after the rows of all of that epoch's steps."""
