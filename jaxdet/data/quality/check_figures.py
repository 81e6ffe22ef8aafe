"""The images that `check` writes."""

from pathlib import Path

import numpy as np

from jaxdet.core.detections import Detections
from jaxdet.core.letterbox import Letterbox
from jaxdet.core.threads import map_ahead
from jaxdet.data.dataset import Sample
from jaxdet.data.quality.checking import DatasetReport
from jaxdet.io.drawing import create_contact_sheet, draw
from jaxdet.io.figures import create_figure, escape_math_text, save_figure
from jaxdet.io.image_io import Rgb, read_image, write_image

MAX_IMAGES = 25
TILE = 384
MAX_BARS = 40


def write_figures(report: DatasetReport, directory: Path) -> None:
    rng = np.random.default_rng(0)
    names = report.dataset.classes
    samples = [sample for split in report.dataset.splits.values() for sample in split.samples]
    if not samples:
        return
    sample_indices = rng.permutation(len(samples))[:MAX_IMAGES]
    tiles = map_ahead(lambda index: _draw_tile(samples[index], names), sample_indices)
    write_image(directory / "labels.jpg", create_contact_sheet(list(tiles)))
    leaks = list(report.leaks.items())
    shown_leaks = [leaks[index] for index in rng.permutation(len(leaks))[:MAX_IMAGES]]
    pairs = list(map_ahead(lambda pair: np.hstack([*map(_read_small_image, pair)]), shown_leaks))
    if pairs:
        write_image(directory / "leaks.jpg", create_contact_sheet(pairs))

    figure = create_figure(11, 4.5)
    count_axes, size_axes = figure.subplots(1, 2)
    counts = {split: np.array(report.count_labels(split)) for split in report.dataset.splits}
    order = np.argsort(np.sum(list(counts.values()), axis=0))[-MAX_BARS:]
    left = np.zeros(len(order))
    for split, split_counts in counts.items():
        count_axes.barh(range(len(order)), split_counts[order], left=left, label=split)
        left += split_counts[order]
        size_axes.scatter(*(640 * rng.permutation(report.sides[split])[:5000]).T, s=4, alpha=0.4)
    labels = [escape_math_text(names[index][:30]) for index in order]
    count_axes.set_yticks(range(len(order)), labels)
    figure.set_layout_engine(None)  # it would draw the figure twice
    figure.subplots_adjust(0.03 + 0.009 * max(map(len, labels)), 0.12, 0.98, 0.92, wspace=0.22)
    count_axes.set(xlabel="labels")
    count_axes.legend()
    size_axes.set(xscale="log", yscale="log", xlim=(1, 700), ylim=(1, 700))
    size_axes.minorticks_off()  # they are slow to draw
    size_axes.set(xlabel="width", ylabel="height", title="boxes, in pixels at an image size of 640")
    save_figure(figure, directory / "boxes.png")


def _draw_tile(sample: Sample, names: tuple[str, ...]) -> Rgb:
    rgb = read_image(sample.image_path)
    letterbox = Letterbox((rgb.shape[1], rgb.shape[0]), (TILE, TILE))
    labels = sample.get_labels(letterbox.original, names)
    points = None if labels.keypoints is None else letterbox.keypoints_to_canvas(labels.keypoints)
    canvas_labels = Detections(
        letterbox.to_canvas(labels.boxes), labels.scores, labels.classes, names, points
    )
    return draw(letterbox.apply(rgb), canvas_labels, scores=False)


def _read_small_image(path: Path) -> Rgb:
    rgb = read_image(path)
    return Letterbox((rgb.shape[1], rgb.shape[0]), (TILE // 2, TILE // 2)).apply(rgb)
