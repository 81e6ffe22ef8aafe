import os

import pytest

from jaxdet import JaxdetError
from jaxdet.core.console import escape_control_characters
from jaxdet.io.files import write_atomically
from jaxdet.io.yaml_file import read_yaml


def test_yaml_scalars_are_parsed_as_strings(tmp_path):
    (tmp_path / "a.yaml").write_bytes(b"\xef\xbb\xbfx: &x {a: [no, 007]}\r\ny: {<<: *x, b: on}")
    assert read_yaml(tmp_path / "a.yaml").values["y"] == {"a": ["no", "007"], "b": "on"}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 10)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a: 1\nb: 2\na: 3", "line 3: 'a' was already given on line 1"),
        (b"a: 1\nb: caf\xe9", "line 2: not UTF-8"),
        (b"a:\n\tb: 1", "line 2: not valid YAML"),
        (b"- a", "key: value"),
        (b"a: " + b"[" * 600, "levels deep"),
        (b"a: &a [*a]", "levels deep"),
        (ALIAS_BOMB.encode(), "more than 200,000 values"),
    ],
    ids=["twice", "latin-1", "tab", "list", "deep", "loop", "aliases"],
)
def test_invalid_yaml_raises_a_descriptive_error(tmp_path, text, message):
    (tmp_path / "a.yaml").write_bytes(text)
    with pytest.raises(JaxdetError, match=message):
        read_yaml(tmp_path / "a.yaml")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "a", "old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(JaxdetError, match="No space left"):
        write_atomically(tmp_path / "a", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_control_characters_are_escaped():
    assert escape_control_characters("é\x1b[2J") == "é\\x1b[2J"


@pytest.mark.parametrize("item", ["*long", "{*long : 1}"])
def test_aliases_of_a_long_string_are_refused(tmp_path, item):
    path = tmp_path / "data.yaml"
    path.write_text(f"a: &long {'x' * 400_000}\nnames: [{', '.join([item] * 1000)}]\n")
    with pytest.raises(JaxdetError, match="characters once its aliases are expanded"):
        read_yaml(path)
