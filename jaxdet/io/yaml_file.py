"""YAML parsing that keeps every scalar as a string, and records each value's line number.

YAML's own typing turns a class called `no` into False and `007` into 7, and leaves the float
`1e-3` a string. Here the reader of each value decides its type.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from jaxdet.core.addresses import redact_addresses
from jaxdet.core.errors import FileError
from jaxdet.io.files import read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 200_000  # with aliases expanded
MAX_CHARACTERS = 4 << 20  # likewise

# YAML copied from a web page has no-break spaces where its layout needs plain ones.
_PASTED_SPACES = re.compile(r"(?:^|(?<=[:,-]))[ \xa0]+", re.MULTILINE)

Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class YamlFile:
    path: Path
    values: dict[str, Any]
    lines: dict[Keys, int]

    def create_error(self, keys: Keys, message: str) -> FileError:
        """Return an error at the line of the value under `keys`, or of its nearest parent."""
        while keys and keys not in self.lines:
            keys = keys[:-1]
        return FileError(self.path, redact_addresses(message), self.lines.get(keys))


def is_null(value: object) -> bool:
    return value in (None, "", "~", "null", "Null", "NULL")


def _check_encoding(node: yaml.ScalarNode, path: Path) -> str:
    if "\N{REPLACEMENT CHARACTER}" in node.value:
        raise FileError(path, "not UTF-8 text; save it as UTF-8", node.start_mark.line + 1)
    return node.value


def _count_characters(node: yaml.Node) -> int:
    """Count the characters of a scalar, or of a mapping's keys."""
    if isinstance(node, yaml.MappingNode):
        return sum(len(key.value) for key, _ in node.value)
    return len(node.value) if isinstance(node, yaml.ScalarNode) else 0


def read_yaml(path: Path) -> YamlFile:
    text = read_text(path, MAX_BYTES, errors="replace")  # a comment may be in any encoding
    text = _PASTED_SPACES.sub(lambda run: " " * len(run[0]), text)
    lines: dict[Keys, int] = {}
    depth_message = f"nested more than {MAX_DEPTH} levels deep"
    count = character_count = 0

    def convert_node(node: yaml.Node, keys: Keys) -> Any:
        nonlocal count, character_count
        count += 1
        character_count += _count_characters(node)
        line = lines.setdefault(keys, node.start_mark.line + 1)
        if len(keys) > MAX_DEPTH:
            raise FileError(path, depth_message, line)
        if count > MAX_VALUES:
            raise FileError(path, f"holds more than {MAX_VALUES:,} values", line)
        if character_count > MAX_CHARACTERS:
            message = f"holds more than {MAX_CHARACTERS:,} characters once its aliases are expanded"
            raise FileError(path, message, line)
        if isinstance(node, yaml.ScalarNode):
            return _check_encoding(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [convert_node(item, (*keys, index)) for index, item in enumerate(node.value)]
        mapping = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise FileError(path, "a key must be a plain word", line)
            if _check_encoding(key, path) in mapping:
                first = lines[(*keys, key.value)]
                raise FileError(path, f"'{key.value}' was already given on line {first}", line)
            lines[(*keys, key.value)] = line
            mapping[key.value] = convert_node(value, (*keys, key.value))
        if isinstance(mapping.get("<<"), dict):
            return mapping.pop("<<") | mapping
        return mapping

    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        message = ", ".join(filter(None, (error.context, error.problem)))
        raise FileError(path, f"not valid YAML: {message}", line) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FileError(path, f"not UTF-8 text: {error.reason}", line) from None
    except RecursionError:
        raise FileError(path, depth_message) from None
    values = {} if root is None else convert_node(root, ())
    if not isinstance(values, dict):
        raise FileError(path, "expected lines of the form 'key: value'", lines[()])
    lines.pop((), None)
    return YamlFile(path, values, lines)
