"""Renaming, merging and leaving out a dataset's classes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names, normalize_name
from jaxdet.data.dataset import Dataset

Relabelling = Mapping[str, str]
"""Each changed class's new name, which is empty if it is left out."""


def relabel_dataset(dataset: Dataset, changes: Relabelling) -> Dataset:
    """Apply `changes`, ignoring those to classes that the dataset lacks."""
    if not changes:
        return dataset
    changes = match_changes(changes, dataset.classes)
    new_names = [changes.get(name, name) for name in dataset.classes]
    groups = _group_name_variants(filter(None, new_names))
    names = tuple(next((x for x in group if x in changes.values()), group[0]) for group in groups)
    if not names:
        raise JaxdetError("'classes' leaves out every class of the dataset")
    return dataset.remap_classes(names, changes)


def merge_name_variants(dataset: Dataset) -> tuple[Dataset, list[list[str]]]:
    """Merge classes that `normalize_name` makes equal, under the variant with most labels.

    Also returns each group of variants that was merged, with the one that was kept first.
    """
    groups = _group_name_variants(dataset.classes)
    if len(groups) == len(dataset.classes):
        return dataset, []
    samples = (sample for split in dataset.splits.values() for sample in split.samples)
    counts = Counter(dataset.classes[index] for sample in samples for index in sample.classes)
    groups = [sorted(group, key=lambda name: -counts[name]) for group in groups]
    merged = dataset.remap_classes(tuple(group[0] for group in groups), {})
    return merged, [group for group in groups if len(group) > 1]


def match_changes(changes: Relabelling, classes: Sequence[str]) -> Relabelling:
    """Return those of `changes` that concern `classes`, keyed by the names in `classes`."""
    new_names = list(changes.values())
    indices = index_names(classes, list(changes))
    return {name: new_names[i] for name, i in zip(classes, indices, strict=True) if i >= 0}


def _group_name_variants(names: Iterable[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[normalize_name(name)].append(name)
    return list(groups.values())
