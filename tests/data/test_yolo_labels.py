import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdet.core.errors import FileError
from jaxdet.data.formats.yolo.labels import RowFormat, read_labels

CLEAN = "1 0.5 0.5 0.2 0.4\n0 0.9 0.1 0.2 0.2\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "a.txt"

    def read_label_text(text, *row):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        arrays, _, repairs = read_labels(path, RowFormat(*row))
        return *arrays, repairs

    return read_label_text


@pytest.mark.parametrize(
    ("text", "repair"),
    [
        (CLEAN, None),
        ("\ufeff" + CLEAN.replace("\n", "\r\n\r\n"), None),
        (CLEAN.replace("\n", "\r").replace(" ", "\t").strip(), None),
        ("1.0 5e-1 .5 2E-1 +0.4\n 0.0 0.9 0.1 0.2 0.2 ", None),
        ("1 0.4 0.3 0.6 0.3 0.5 0.7\n0 0.9 0.1 0.2 0.2", "polygons"),
        (CLEAN + "1 0.50 0.5 0.2 0.4", "duplicate"),
        (CLEAN + "1 0.5 0.5 0 0.4", "no area"),
        ("1 0.5 0.5 0.2 0.4\n0 0.92 0.09 0.24 0.22", "clipped"),
    ],
)
def test_format_variants_parse_like_the_clean_file(read, text, repair):
    boxes, classes, _, repairs = read(text)
    np.testing.assert_allclose(boxes, [[0.4, 0.3, 0.6, 0.7], [0.8, 0, 1, 0.2]], atol=1e-6)
    assert classes.tolist() == [1, 0]
    assert [repair in done.kind for done in repairs] == ([True] if repair else [])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"helmet 0.5 0.5 0.2 0.2", "expected a number, found 'helmet'"),
        (b"0 nan 0.5 0.2 0.2", "expected a number"),
        (b"0,0.5,0.5,0.2,0.2", "comma"),
        (b"0 0,5 0,5 0,2 0,2", "comma"),
        (b"0 320 240 50 80", "pixels"),
        (b"0 0.5 0.5 0.2", "4 values"),
        (b"0 0.5 0.5 0.2 0.2 0.97", "6 values"),
        (b"0 0.5 0.5 -0.2 0.2", "negative"),
        (b"-1 0.5 0.5 0.2 0.2", "class id -1"),
        (b"0.5 0.5 0.5 0.2 0.2", "class id 0.5"),
        (b"0 0.5 0.5 0.2 0.2\xa0", "not UTF-8"),
    ],
)
def test_invalid_rows_report_their_line_number(read, row, message):
    with pytest.raises(FileError, match=f"a.txt, line 3: .*{message}"):
        read(CLEAN.encode() + row)


def test_keypoints_are_not_parsed_as_a_polygon(read):
    boxes, *_ = read("0 0.5 0.5 0.2 0.4 0.1 0.1 0.9 0.9", 2, 2)
    np.testing.assert_allclose(boxes, [[0.4, 0.3, 0.6, 0.7]])


@pytest.mark.parametrize(
    ("text", "values", "second", "repair"),
    [
        ("0.1 0.2 2 0.9 0.8 1.0", 3, [0.9, 0.8, 1], None),
        ("0.1 0.2 0.7 310 -1 0", 3, [0, 0, 0], None),
        ("0.1 0.2 0 0", 2, [0, 0, 0], None),
        ("0.1 0.2 -1 -1", 2, [0, 0, 0], None),
        ("0.1 0.2 2 1.1 0.8 2", 3, [0, 0, 0], "outside the image"),
    ],
)
def test_keypoints_are_read(read, text, values, second, repair):
    *_, points, repairs = read(f"0 0.5 0.5 0.2 0.4 {text}", 2, values, True)
    np.testing.assert_allclose(points, [[[0.1, 0.2, 1], second]])
    assert [repair in done.kind for done in repairs] == ([True] if repair else [])


@pytest.mark.parametrize(
    ("text", "message"),
    [("0.1 0.2 0.3 0.4", "asks for 11"), ("31 52 2 0 0 0", "pixels"), ("0 0 3 0 0 0", "third")],
)
def test_invalid_keypoints_are_refused(read, text, message):
    with pytest.raises(FileError, match=f"line 1: .*{message}"):
        read(f"0 0.5 0.5 0.2 0.4 {text}", 2, 3, True)


words = st.one_of(st.floats(-0.2, 1.2).map(str), st.sampled_from(["0", "1", "1e999"]), st.text())


@given(st.lists(st.lists(words, max_size=8).map(" ".join), max_size=4).map("\n".join))
def test_any_text_gives_valid_boxes_or_an_error_with_a_line_number(read, text):
    try:
        boxes, classes, *_ = read(text)
    except FileError as error:
        assert error.line >= 1
    else:
        assert len(boxes) == len(classes)
        assert ((boxes >= 0) & (boxes <= 1)).all()
        assert (boxes[:, 2:] >= boxes[:, :2]).all()
