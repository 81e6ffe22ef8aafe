"""The images in a run directory."""

import operator
from pathlib import Path

import jax
import numpy as np

from jaxdet.core.detections import Detections
from jaxdet.io.drawing import create_contact_sheet, draw
from jaxdet.io.image_io import write_image
from jaxdet.training.data.loader import Batch

MAX_SHOWN = 16


def write_batch(batch: Batch, names: tuple[str, ...], path: Path) -> None:
    """Write a figure of augmented images with their labels, as the network gets them."""
    images, targets = jax.tree.map(_get_local_shard, (batch.images, batch.targets))
    tiles = []
    for index, image in enumerate(images[:MAX_SHOWN]):
        boxes, classes, valid, points = jax.tree.map(operator.itemgetter(index), targets[:4])
        labels = Detections(boxes, np.ones(len(boxes)), classes, names, points)
        tiles.append(draw(image, labels[valid], scores=False))
    write_image(path, create_contact_sheet(tiles))


def _get_local_shard(array: jax.Array) -> np.ndarray:
    """Return the rows that this process has."""
    return np.concatenate([shard.data for shard in array.addressable_shards])


def write_curves(history: list[dict[str, float]], terms: tuple[str, ...], path: Path) -> None:
    from jaxdet.io.figures import create_panel_grid, save_figure  # slow to import

    panels: dict[str, tuple[str, ...]]
    panels = {f"{term} loss": (f"train_{term}", f"val_{term}") for term in terms}
    panels |= {
        "mean average precision": tuple(
            key for key in history[0] if "map" in key and key in history[-1]
        ),
        "at the best F1": ("precision", "recall"),
    }
    panels |= {"gradient norm": ("gradient_norm",), "update norm": ("update_norm",)}
    if "unclipped" in history[0]:
        panels["Sophia's fractions of coordinates"] = ("unclipped", "nonpositive")
    figure, panel_axes = create_panel_grid(len(panels), column_count=4)
    epochs = [row["epoch"] for row in history]
    for axes, (title, columns) in zip(panel_axes, panels.items(), strict=True):
        for column in columns:
            axes.plot(
                epochs, [row.get(column, np.nan) for row in history], marker=".", label=column
            )
        if title.endswith("loss"):  # an early spike on validation would flatten the rest
            y_limit = 2 * max(*(row[columns[0]] for row in history), history[-1][columns[1]])
            if axes.get_ylim()[1] > y_limit > 0:
                axes.set_ylim(0, y_limit)
        # A stated title position and few ticks save most of Matplotlib's text measurements.
        axes.set_title(title, y=1)
        axes.set_xlabel("epoch")
        axes.locator_params(nbins=5)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.legend()
    save_figure(figure, path)
