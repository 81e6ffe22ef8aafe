import json
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from jaxdet.data.synthetic import write_clip

ROOT = Path(__file__).parents[2]
# Runs the wheel's own code, with only the packages that it requires.
SCRIPT = """
import sys
sys.path.insert(0, sys.argv.pop(1))
for name in "jax flax optax orbax onnx scipy matplotlib pillow_heif safetensors psutil".split():
    sys.modules[name] = None
import jaxdet
assert jaxdet.__file__.startswith(sys.path[0])
from jaxdet.cli.main import main
sys.exit(main())
"""


@pytest.fixture(scope="module")
def run_command(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runtime")
    (wheel,) = WheelBuilder(str(ROOT / "runtime")).build(
        directory=str(directory), versions=["standard"]
    )
    zipfile.ZipFile(wheel).extractall(directory / "site")
    write_clip(directory / "clip.mp4", size=192)

    def run(*arguments):
        command = [sys.executable, "-c", SCRIPT, directory / "site", *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True)

    return run


def test_the_runtime_predicts_and_monitors_with_the_bundled_model(run_command):
    predicted = run_command("predict", "ppe", "clip.mp4", "--max-fps", "1", "--out", "a", "--json")
    assert predicted.returncode == 0, predicted.stderr
    assert [json.loads(line)["time"] for line in predicted.stdout.splitlines()][:2] == [0, 1]
    monitored = run_command("monitor", "clip.mp4", "--max-fps", "1", "--out", "b", "--json")
    assert json.loads(monitored.stdout)["seconds"] > 1


@pytest.mark.parametrize(
    "command",
    [
        "train --data a --out b",
        "demo",
        "models",
        "export ppe --out a.onnx",
        "compare optimizers --data a --out b",
        "prune ppe --data a --out b --speedup 2",
        "predict a.pt clip.mp4",
    ],
)
def test_a_command_that_requires_jax_prints_install_instructions(run_command, command):
    result = run_command(*command.split())
    assert result.returncode == 2
    assert "pip install ." in result.stderr


@pytest.mark.parametrize("directory", [ROOT, ROOT / "runtime"])
@pytest.mark.parametrize(
    ("python", "kernel", "has_onnxruntime", "allows_numpy_2"),
    [
        ("3.10", "5.15.148-tegra", False, False),
        ("3.12", "6.8.12-tegra", False, True),
        ("3.10", "6.6.51+rpt-rpi-v8", True, True),
    ],
)
def test_a_jetson_keeps_nvidias_onnxruntime(
    directory, python, kernel, has_onnxruntime, allows_numpy_2
):
    project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
    environment = {"python_version": python, "platform_release": kernel}
    requirements = map(Requirement, project["dependencies"])
    active = [x for x in requirements if not x.marker or x.marker.evaluate(environment)]
    assert any(x.name == "onnxruntime" for x in active) == has_onnxruntime
    assert all("2.2" in x.specifier for x in active if x.name == "numpy") == allows_numpy_2
