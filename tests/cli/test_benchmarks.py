"""The benchmarks are too slow for the tests, so this only checks that their imports resolve."""

import importlib.util
import sys
from pathlib import Path

import pytest

DIRECTORY = Path(__file__).parents[2] / "benchmarks"
PEER_SCRIPTS = ("peer.py", "backbones.py")  # they run in the peer's environment


@pytest.mark.parametrize(
    "path",
    sorted(x for x in DIRECTORY.glob("*.py") if x.name not in PEER_SCRIPTS),
    ids=lambda x: x.name,
)
def test_a_benchmark_imports(path, monkeypatch):
    monkeypatch.syspath_prepend(DIRECTORY)
    spec = importlib.util.spec_from_file_location(f"benchmark_{path.stem}", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    assert module.__doc__
