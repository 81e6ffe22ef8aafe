import pytest

import jaxdet
from jaxdet.api import monitoring
from tests.monitoring.fakes import SITE, ColourBackend


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Return a function that writes a site file, whose model is a `ColourBackend`."""

    def load_detector(path, image_size=None, confidence=0.25, **_):
        return jaxdet.Detector(ColourBackend(), ("person", "helmet"), image_size or 128, confidence)

    def write_site(text=SITE):
        (tmp_path / "site.yaml").write_text(text)
        return tmp_path / "site.yaml"

    monkeypatch.setattr(monitoring, "load", load_detector)
    return write_site
