"""Converting one image's labels to the corpus's conventions, and completing them with a teacher."""

from dataclasses import replace

import cv2
import numpy as np

from corpus.catalog import CLASS_NAMES, HEAD_CLASSES, Source
from jaxdet import Detections
from jaxdet.core.boxes import compute_area, compute_iou
from jaxdet.data.dataset import Sample
from jaxdet.inference.nms import suppress_across_classes
from jaxdet.io.image_io import Rgb

# The top and bottom of a construction-safety head box, as fractions of a box of the whole head:
# the medians over 86 helmets in training photographs that hard-hat-workers also has.
HEAD_BOX_SPAN = (0.04, 0.70)

# The minimum score of a head on a labelled person, and of a person under a labelled head.
MATCHED_CONFIDENCE = 0.1
UNMATCHED_PERSON_CONFIDENCE = 0.5
MAX_MISSED_PERSON_RATIO = 0.15
MIN_PERSON_HEIGHT = 0.15  # of the image, for the person's head to count as missed
MAX_MISSED_HEAD_RATIO = 0.4
HARD_EXAMPLE_CONFIDENCE = 0.25
HARD_EXAMPLE_WEIGHT = 3.0

_MAX_REFLECTION_ERROR = 4.0  # grey levels
_MIN_PADDING = 4  # pixels


def get_class_ids(names: tuple[str, ...]) -> list[int]:
    return [CLASS_NAMES.index(name) for name in names]


def convert_labels(sample: Sample, source: Source) -> Sample:
    """Set the labelled classes of a sample that has the corpus's class IDs, and cut its heads."""
    boxes = sample.boxes.copy()
    if source.boxes_whole_heads:
        is_head = np.isin(sample.classes, get_class_ids(HEAD_CLASSES))
        top = boxes[is_head, 1]
        height = boxes[is_head, 3] - boxes[is_head, 1]
        boxes[is_head, 1], boxes[is_head, 3] = (top + end * height for end in HEAD_BOX_SPAN)
    labelled = set(get_class_ids((*source.rename.values(), *source.absent)))
    labelled -= set(get_class_ids(source.incomplete)) - set(sample.classes.tolist())
    return replace(sample, boxes=boxes, labelled=frozenset(labelled))


def find_unpadded_window(rgb: Rgb) -> tuple[int, int, int, int]:
    """Return the corners of an image without the reflections that pad it on opposite sides."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)

    def measure_padding(rows: np.ndarray) -> int:
        """Return the largest count of leading rows that mirror the rows after them."""
        for count in range(len(rows) // 3, _MIN_PADDING - 1, -1):
            for offset in (0, 1):  # the border row is repeated, or is not
                mirrored = rows[count + offset : 2 * count + offset, ::8][::-1]
                if abs(rows[:count, ::8] - mirrored).mean() < _MAX_REFLECTION_ERROR:
                    return count
        return 0

    left, top = (min(measure_padding(x), measure_padding(x[::-1])) for x in (grey.T, grey))
    left, top = (left, 0) if left > top else (0, top)
    return left, top, grey.shape[1] - left, grey.shape[0] - top


def complete_labels(
    sample: Sample, detections: Detections, size: tuple[int, int], source: Source
) -> Sample:
    """Add a teacher's `detections`, in an image of `size`, for the classes without labels."""
    detections = detections.remap_classes(CLASS_NAMES)
    detections = replace(detections, boxes=detections.boxes / np.tile(size, 2).astype("f4"))
    if "helmet" in source.absent:
        return _add_bare_heads(sample, detections)
    corpus_classes = set(source.rename.values())
    if corpus_classes.intersection(HEAD_CLASSES) and "person" not in corpus_classes:
        return _add_people(sample, detections)
    return sample


def _add_people(sample: Sample, detections: Detections) -> Sample:
    """Label the person under each labelled head. If many have none, the class stays unlabelled."""
    people = detections[detections.labels == "person"]
    left, top, right, bottom = people.boxes.T
    heads = sample.boxes[np.isin(sample.classes, get_class_ids(HEAD_CLASSES))]
    is_matched = np.zeros(len(people), bool)
    for head in heads[np.argsort(-compute_area(heads))]:
        centre_x = (head[0] + head[2]) / 2
        width, height = head[2:] - head[:2]
        top_offset = abs(head[1] - top) / height
        is_candidate = ~is_matched & (left < centre_x) & (centre_x < right) & (head[3] < bottom)
        is_candidate &= (top_offset < 1) & (0.9 * width < right - left) & (right - left < 7 * width)
        if is_candidate.any():
            fitness = is_candidate * people.scores * (1.5 - top_offset)
            is_matched[fitness.argmax()] = True
    if not is_matched.any() or is_matched.sum() < (1 - MAX_MISSED_PERSON_RATIO) * len(heads):
        return sample
    is_duplicate = (compute_iou(people.boxes[:, None], people.boxes[is_matched]) > 0.4).any(axis=1)
    added = people[is_matched | ((people.scores >= UNMATCHED_PERSON_CONFIDENCE) & ~is_duplicate)]
    return _add_labels(sample, added.boxes, added.classes)


def _add_bare_heads(sample: Sample, detections: Detections) -> Sample:
    """Label each person's head as `no-helmet`, whichever class the teacher gives it.

    A cap that the teacher takes for a helmet is a hard example, and raises the image's weight.
    """
    helmet_id, bare_head_id = get_class_ids(HEAD_CLASSES)
    heads = detections[np.isin(detections.classes, [helmet_id, bare_head_id])]
    if (heads.scores[heads.classes == helmet_id] >= HARD_EXAMPLE_CONFIDENCE).any():
        sample = replace(sample, weight=HARD_EXAMPLE_WEIGHT)
    heads = suppress_across_classes(heads, overlap=0.3)
    people = sample.boxes[np.argsort(-compute_area(sample.boxes))]
    is_available = np.ones(len(heads), bool)
    centres = (heads.boxes[:, :2] + heads.boxes[:, 2:]) / 2
    missed_count = 0
    for left, top, right, bottom in people:
        is_candidate = is_available & (left < centres[:, 0]) & (centres[:, 0] < right)
        is_candidate &= (top < centres[:, 1]) & (centres[:, 1] < top + 0.4 * (bottom - top))
        is_candidate &= heads.boxes[:, 2] - heads.boxes[:, 0] > 0.15 * (right - left)
        if is_candidate.any():
            is_available[is_candidate.argmax()] = False  # `suppress` sorted them by score
        else:
            missed_count += bottom - top > MIN_PERSON_HEIGHT
    boxes = heads.boxes[~is_available]
    if not len(boxes) or missed_count > MAX_MISSED_HEAD_RATIO * len(boxes):
        return sample
    return _add_labels(sample, boxes, np.full(len(boxes), bare_head_id))


def _add_labels(sample: Sample, boxes: np.ndarray, classes: np.ndarray) -> Sample:
    assert sample.labelled is not None
    return replace(
        sample,
        boxes=np.concatenate([sample.boxes, boxes], dtype=np.float32),
        classes=np.concatenate([sample.classes, classes]),
        labelled=sample.labelled | set(classes.tolist()),
    )
