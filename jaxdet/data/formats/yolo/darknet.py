"""Darknet's descriptions of a YOLO dataset: `obj.data`, list files and lists of class names."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxdet.core.errors import FileError
from jaxdet.core.names import normalize_name
from jaxdet.data.formats.paths import find_path, parse_written_path
from jaxdet.data.formats.yolo.description import read_class_names
from jaxdet.io.files import read_text
from jaxdet.io.yaml_file import MAX_BYTES, Keys, YamlFile

CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def is_darknet_description(path: Path) -> bool:
    """Return whether `path` is a Darknet `.data` file.

    Other programs use that suffix for binary files.
    """
    if path.suffix.lower() != ".data" or not path.is_file() or path.stat().st_size > MAX_BYTES:
        return False
    return re.search(r"(?mi)^\s*names\s*=", read_text(path, errors="replace")) is not None


def read_darknet_description(path: Path) -> YamlFile:
    """Return the `key = value` lines of an `obj.data` as the equivalent `data.yaml`."""
    values: dict[str, Any] = {}
    lines: dict[Keys, int] = {}
    for line, text in enumerate(read_text(path, errors="replace").split("\n"), start=1):
        if not text.strip() or text.lstrip().startswith(("#", ";")):
            continue
        key, equals, value = (part.strip() for part in text.partition("="))
        key = "nc" if key.lower() == "classes" else key.lower()
        if not equals or key in values:
            raise FileError(path, "expected lines of the form 'key = value', each key once", line)
        values[key] = value
        lines[(key,)] = line
    names_path = find_path(parse_written_path(values["names"]), [path.absolute().parent])
    if names_path is None:
        raise FileError(path, f"'{values['names']}' was not found", lines[("names",)])
    return YamlFile(path, values | {"names": list(read_class_list(names_path))}, lines)


def read_class_list(path: Path) -> tuple[str, ...]:
    """Read a file with one class name on each line."""
    names = read_text(path).rstrip().split("\n")
    lines: dict[Keys, int] = {("names", index): index + 1 for index in range(len(names))}
    return read_class_names(YamlFile(path, {"names": names}, lines))


def check_class_lists(paths: Iterable[Path], classes: tuple[str, ...], source: Path) -> None:
    """Raise if a list in `paths` gives an ID another name than `classes`, from `source`, do."""
    for path in paths:
        name_pairs = zip(read_class_list(path), classes, strict=False)
        for class_id, (listed_name, expected_name) in enumerate(name_pairs):
            if normalize_name(listed_name) != normalize_name(expected_name):
                raise FileError(
                    path,
                    f"class {class_id} is '{listed_name}' here, but '{expected_name}' in {source}. "
                    f"If the label "
                    "files beside this list follow it, renumber them; then make the lists agree",
                    class_id + 1,
                )
