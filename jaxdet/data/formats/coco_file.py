"""One COCO JSON file, with its records checked and joined."""

import reprlib
from collections import defaultdict
from pathlib import Path

from jaxdet.core.errors import FileError
from jaxdet.data.dataset import MAX_CLASSES
from jaxdet.data.formats.json_file import JsonFile, Record, is_record_list
from jaxdet.data.pixel_labels import normalize_class_name

_SECTIONS = ("images", "annotations", "categories")


class NotCocoError(FileError):
    """The file is JSON of some other kind."""


class CocoFile(JsonFile):
    """A COCO file's records, indexed by ID.

    Attributes:
        images, categories: by their ids, as text.
        annotations: by their images' ids.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, _drop_outline)
        content = self.content
        if not isinstance(content, dict) or any(key not in content for key in _SECTIONS):
            raise NotCocoError(path, f"not COCO JSON, which has {', '.join(_SECTIONS)}")
        for key in _SECTIONS:
            if not is_record_list(content[key]):
                raise FileError(path, f"'{key}' must be a list of objects")
        self.images, self.categories = (
            self._index_by_id(content[k]) for k in ("images", "categories")
        )
        if len(self.categories) > MAX_CLASSES:
            raise FileError(path, f"over the limit of {MAX_CLASSES:,} classes")
        self.annotations = defaultdict[str, list[Record]](list)
        for record in content["annotations"]:
            self.annotations[parse_id(record.get("image_id"))].append(record)

    def get_class_names(self) -> dict[str, str]:
        """Return each category's name, by id, in the order of the ids.

        Roboflow's parent is left out.
        """
        category_ids = {
            parse_id(r.get("category_id")) for rs in self.annotations.values() for r in rs
        }
        parents = {
            normalize_class_name(r.get("supercategory")): key for key, r in self.categories.items()
        }
        names = {}
        for key in sorted(self.categories, key=lambda key: (len(key), key)):
            record = self.categories[key]
            has_name = isinstance(record.get("name"), str | int)
            if not has_name or not normalize_class_name(record["name"]):
                raise self.create_error(record, "this category has no name")
            name = normalize_class_name(record["name"])
            if key in category_ids or parents.get(name, key) == key:
                names[key] = name
        return names

    def _index_by_id(self, records: list[Record]) -> dict[str, Record]:
        records_by_id: dict[str, Record] = {}
        for record in records:
            if records_by_id.setdefault(parse_id(record.get("id")), record) is not record:
                raise self.create_error(
                    record, f"the id {reprlib.repr(record.get('id'))} is given twice"
                )
        return records_by_id


def _drop_outline(record: Record) -> None:
    """Remove an annotation's outline, which is most of a file, unless it has no box."""
    if record.get("bbox"):
        record["segmentation"] = None


def parse_id(value: object) -> str:
    """Return a key that is equal for 7, 7.0 and "7"."""
    return str(value).strip().removesuffix(".0")
