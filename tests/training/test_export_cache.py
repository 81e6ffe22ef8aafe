"""The disk cache of traced programs."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet.models import registry, zoo
from jaxdet.runtime import export_cache
from jaxdet.training.loss_function import LossFunction
from jaxdet.training.objective import Objective
from jaxdet.training.packing import pack_tree


@pytest.fixture
def count_traces(tmp_path, monkeypatch):
    """Return a function that loads a program twice, and returns how often it was traced."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(export_cache, "_hash_code", lambda: "constant")

    def count_traces(dependencies):
        traces = []

        def export():
            traces.append(dependencies)
            return jax.export.export(jax.jit(lambda x: 2 * x))(np.float32(0))

        for _ in range(2):
            assert export_cache.get_exported(dependencies, export).call(np.float32(3)) == 6
        return len(traces)

    return count_traces


def test_every_architecture_has_a_distinct_cache_key(count_traces):
    networks = [
        registry.create_spec(name, 3).module
        for name in ("yolo11n", "yolo11s", "yolo11n-sfeaf", "mfd-yolo")
    ]
    assert [count_traces(network) for network in networks] == [1, 1, 1, 1]
    names = [name for name in zoo.ARCHITECTURES | zoo.ABLATIONS if not name.startswith("tiny")]
    keys = {export_cache.compute_cache_key(registry.create_spec(name, 3).module) for name in names}
    assert len(keys) == len(names)


def test_the_key_covers_static_arguments_layouts_and_jax_options(count_traces):
    network = LossFunction(registry.create_spec("yolo11n", 3))
    assert count_traces(Objective(network, "cpu", "float32")) == 1
    assert count_traces(Objective(LossFunction(replace(network.spec)), "cpu", "float32")) == 0
    assert count_traces(Objective(network, "cpu", "bfloat16")) == 1
    with jax.default_matmul_precision("highest"):
        assert count_traces(Objective(network, "cpu", "float32")) == 1
    for tree in ({"a": np.zeros((2, 3))}, {"a": np.zeros((3, 2))}, {"b": np.zeros((2, 3))}):
        assert count_traces(jax.tree.structure(pack_tree(tree))) == 1


def test_user_code_is_never_cached(tiny):
    for dependencies in (
        registry.create_spec(tiny, 3).module,
        partial(registry.create_spec, lambda: 0),
    ):
        assert export_cache.get_exported(dependencies, export=pytest.fail) is None


def test_a_damaged_entry_is_traced_again(count_traces, tmp_path):
    count_traces("key")
    (entry,) = tmp_path.glob("jaxdet/programs/*")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert count_traces("key") == 1


def test_the_key_is_stable_across_processes_until_the_source_changes(tmp_path):
    package = Path(jaxdet.__file__).parent
    shutil.copytree(package, tmp_path / "jaxdet", ignore=shutil.ignore_patterns("bundled"))
    script = "from jaxdet.runtime.export_cache import *; print(compute_cache_key(0))"

    def compute_key():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    original_key = compute_key()
    assert compute_key() == original_key
    source_path = tmp_path / "jaxdet/losses/assigner.py"
    source_path.write_text(source_path.read_text().replace("TOP_K = 10", "TOP_K = 11"))
    os.utime(source_path, (time.time() - 60,) * 2)
    assert compute_key() != original_key
