"""The class names and keypoint settings of a YOLO `data.yaml`."""

import unicodedata

from jaxdet.core.names import normalize_name
from jaxdet.data.dataset import MAX_CLASSES, MAX_KEYPOINTS
from jaxdet.io.yaml_file import YamlFile, is_null

_KNOWN_KEYS = ("names", "nc", "path", "mirror", "background", "kpt_shape", "flip_idx")


def normalize_keys(description: YamlFile) -> YamlFile:
    """Return `description` with keys such as `Names` and `NC` in their canonical form."""
    absent_keys = {normalize_name(key): key for key in _KNOWN_KEYS if key not in description.values}
    keys = {key: absent_keys.get(normalize_name(key), key) for key in description.values}
    values = {keys[key]: value for key, value in description.values.items()}
    lines = {(keys.get(str(k[0]), k[0]), *k[1:]): line for k, line in description.lines.items()}
    return YamlFile(description.path, values, lines)


def read_class_names(description: YamlFile) -> tuple[str, ...]:
    declared_names = description.values.get("names")
    if not declared_names or isinstance(declared_names, str):
        raise description.create_error(
            ("names",), "'names' must list the classes, as in [helmet, vest]"
        )
    if len(declared_names) > MAX_CLASSES:
        raise description.create_error(("names",), f"over the limit of {MAX_CLASSES:,} classes")
    names: dict[int, str] = {}
    used_names = set()
    for key, name in (
        declared_names.items() if isinstance(declared_names, dict) else enumerate(declared_names)
    ):
        index = _parse_integer(key)
        if index is None or not 0 <= index < len(declared_names) or index in names:
            last_id = len(declared_names) - 1
            message = f"the class ids in 'names' must run from 0 to {last_id}; found '{key}'"
            raise description.create_error(("names", key), message)
        if not isinstance(name, str) or not name.strip():
            raise description.create_error(("names", key), f"class {index} needs a name")
        names[index] = unicodedata.normalize("NFC", name.strip())
        if names[index] in used_names:
            raise description.create_error(("names", key), f"two classes are called '{name}'")
        used_names.add(names[index])
    count = description.values.get("nc")
    if not is_null(count) and _parse_integer(count) != len(names):
        raise description.create_error(
            ("nc",), f"'nc' is {count}, but 'names' has {len(names)} classes"
        )
    return tuple(names[index] for index in range(len(names)))


def read_keypoint_shape(description: YamlFile) -> tuple[int, int]:
    """Return the keypoint count of a row, and the value count of each keypoint."""
    shape = description.values.get("kpt_shape")
    if is_null(shape):
        return 0, 0
    sides = [_parse_integer(side) or 0 for side in shape] if isinstance(shape, list) else []
    if len(sides) != 2 or not 1 <= sides[0] <= MAX_KEYPOINTS or sides[1] not in (2, 3):
        message = (
            f"'kpt_shape' must be like [17, 3]: up to {MAX_KEYPOINTS} keypoints of 2 or 3 values"
        )
        raise description.create_error(("kpt_shape",), message)
    return sides[0], sides[1]


def read_flip_indices(description: YamlFile, count: int) -> tuple[int, ...] | None:
    flip_indices = description.values.get("flip_idx")
    if is_null(flip_indices) or flip_indices == []:
        return None
    numbers = map(_parse_integer, flip_indices) if isinstance(flip_indices, list) else ()
    order = tuple(-1 if number is None else number for number in numbers)
    if sorted(order) != list(range(count)) or any(order[j] != i for i, j in enumerate(order)):
        message = f"'flip_idx' must list the keypoints 0 to {count - 1}, with each pair swapped"
        raise description.create_error(("flip_idx",), message)
    return order


def read_allows_flip(description: YamlFile) -> bool:
    declared_value = description.values.get("mirror")
    text = "true" if is_null(declared_value) else str(declared_value).lower()
    if text not in ("true", "yes", "false", "no"):
        message = f"'mirror' must be true or false, not '{declared_value}'"
        raise description.create_error(("mirror",), message)
    return text in ("true", "yes")


def _parse_integer(value: object) -> int | None:
    try:
        number = float(str(value))
    except ValueError:
        return None
    return int(number) if number.is_integer() else None
