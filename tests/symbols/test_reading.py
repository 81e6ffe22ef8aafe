"""The bundled reader, on printed and rendered stickers."""

import cv2
import numpy as np
import pypdfium2
import pytest

import jaxdet
from jaxdet.api.monitoring import open_sticker_decoder
from jaxdet.core import bundled_assets
from jaxdet.data.reading import read_dataset
from jaxdet.data.synthetic import write_dataset
from jaxdet.io.image_io import read_image
from jaxdet.symbols.artwork import SYMBOLS, format_code
from jaxdet.symbols.reading.decoder import decode_paper_code, find_sticker_row
from jaxdet.symbols.rendering.helmet import Helmet, Pose

CODES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (9, 10, 11), (12, 13, 0)]


@pytest.fixture(scope="module")
def reader():
    assert bundled_assets.READER.stat().st_size < 3e6
    return open_sticker_decoder(None, "cpu")


def test_printed_symbols_measure_4_cm_and_read_back(reader, tmp_path):
    rows = "".join(f"$x^{index}$,{format_code(code)}\n" for index, code in enumerate(CODES))
    (tmp_path / "register.csv").write_text("name,code\n" + rows)
    sheet = pypdfium2.PdfDocument(
        jaxdet.print_symbols(tmp_path / "register.csv", out=tmp_path / "a.pdf")
    )
    assert "$x^0$" in sheet[0].get_textpage().get_text_range()
    centimetre = 300 / 2.54
    read = []
    for page in sheet:
        rgb = np.array(page.render(300 / 72).to_pil().convert("RGB"))
        blobs = cv2.connectedComponentsWithStats(np.uint8(rgb[..., 0] < 100))[2][1:]
        symbols = blobs[blobs[:, 2:4].min(axis=1) > centimetre]
        assert symbols[:, 2:4].max(axis=1) / centimetre == pytest.approx(4, abs=0.04)
        for middle in np.sort(symbols[:, 1] + symbols[:, 3] // 2)[::3]:
            # The row, cut out and stuck on something white that is as wide as a helmet.
            cut = rgb[middle - 260 : middle + 260, 165 : 165 + 1610]
            helmet = np.pad(cut, ((900, 300), (550, 550), (0, 0)), constant_values=255)
            (detections,) = reader([(helmet, (0, 0, *helmet.shape[1::-1]))])
            read.append(decode_paper_code(detections))
    assert read == CODES


@pytest.mark.parametrize("roll", [-0.4, 0, 0.4])
def test_a_row_is_read_in_order(reader, roll):
    for seed, code in enumerate([*CODES, (8, 2, 9, 1)]):
        view = Helmet(np.random.default_rng(seed), code).render_view(Pose(0, 0.1, roll))
        (detections,) = reader([(view.rgb, view.helmet)])
        assert tuple(find_sticker_row(detections, fours=True).argmax(axis=1)) == code
        assert len(code) == 4 or tuple(find_sticker_row(detections).argmax(axis=1)) == code


def test_rendered_labels_lie_on_their_symbols_and_forbid_flipping(reader, tmp_path, tiny):
    data = jaxdet.render_symbols(tmp_path / "data", pictures=40)
    dataset = read_dataset(data, ["train"])
    assert dataset.classes == SYMBOLS
    assert {0, 3} <= {len(sample.boxes) for sample in dataset.splits["train"].samples}
    assert jaxdet.evaluate(reader.detector, data=data, split="train").map50 > 0.75
    with pytest.raises(jaxdet.JaxdetError, match="mirror"):
        settings = {"model": tiny, "image_size": 32, "augmentation": {"flip": 0.5}}
        jaxdet.train(data=data, out=tmp_path / "run", **settings)


def test_stickers_go_on_a_datasets_own_helmets(tmp_path):
    custom_dataset = write_dataset(tmp_path / "own", train=3, val=3, size=320)
    data = jaxdet.render_symbols(tmp_path / "data", pictures=6, data=custom_dataset)
    samples = read_dataset(data, ["train"]).splits["train"].samples
    assert all(read_image(sample.image_path).std() > 10 for sample in samples)
    with pytest.raises(jaxdet.JaxdetError, match="--helmet-class"):
        jaxdet.render_symbols(tmp_path / "other", data=custom_dataset, helmet_class="hat")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clips": 0}, "--clips must be at least 1, not 0"),
        ({"lens": 0}, "--width and --lens must be positive"),
        ({"metres": [5, 0.5]}, r"--metres must be .* at least 1\.11 .* not \[5, 0\.5\]"),
    ],
)
def test_an_invalid_range_option_is_named_with_its_value(tmp_path, options, message):
    with pytest.raises(jaxdet.JaxdetError, match=message):
        jaxdet.symbol_range(out=tmp_path, **options)


def test_symbol_range_reports_identification_rates(tmp_path):
    result = jaxdet.symbol_range(out=tmp_path, metres=[6, 80], clips=2).to_json()
    near, far = result["modes"]["default"]
    assert (near["right"], far["unread"], near["strangers_named"]) == (1, 1, 0)
    assert result["modes"]["paper"][0]["count"] == 100
    assert (tmp_path / "range.png").exists()
