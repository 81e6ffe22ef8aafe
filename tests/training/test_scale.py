"""Streaming, several processes, and backups, on a network that compiles quickly."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxdet
from jaxdet.io.files import get_cache_directory
from jaxdet.models.weights.file import read_model
from jaxdet.runtime import memory
from jaxdet.runtime.cluster import read_cluster_settings
from jaxdet.training import trainer

SETTINGS = {"model": "tiny", "epochs": 3, "image_size": 64, "batch_size": 4}
SETTINGS |= {"optimizer": "sgd", "augmentation.mosaic": 0.5}
PROCESS_SCRIPT = """
import json, os, sys
import jaxdet
from jaxdet.models import zoo
from jaxdet.training import trainer
from tests.conftest import tiny_network
zoo.ARCHITECTURES["tiny"], trainer.MAX_SAVING_FRACTION = tiny_network, 1e9
fatal = int(os.environ["FATAL_STEP"])
trainer.ProgressReporter.report_step = lambda self, done: done == fatal and os.kill(os.getpid(), 9)
jaxdet.train(**json.loads(sys.argv[1]))
"""


@pytest.fixture(scope="module")
def alone(scenes, tiny, tmp_path_factory):
    return jaxdet.train(data=scenes, out=tmp_path_factory.mktemp("alone"), **SETTINGS)


def read_last_weights(run):
    return (Path(run) / "last.safetensors").read_bytes()


def stop_at(monkeypatch, step):
    def report_step(_, done):
        if done == step:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, None)

    monkeypatch.setattr(trainer.ProgressReporter, "report_step", report_step)


def test_a_streamed_run_resumes_bit_for_bit_like_a_resident_one(
    alone, scenes, tmp_path, monkeypatch
):
    monkeypatch.setattr("jaxdet.training.data.images.get_usable_memory", lambda: 1000)
    stop_at(monkeypatch, 8)
    with pytest.raises(KeyboardInterrupt):
        jaxdet.train(data=scenes, out=tmp_path, **SETTINGS)
    for cached in list(get_cache_directory("pictures").glob("*/*"))[::2]:
        cached.write_bytes(b"cut short")
    run = jaxdet.train(data=scenes, out=tmp_path, **SETTINGS)
    assert read_last_weights(run) == read_last_weights(alone)
    assert run.best["val_class"] == alone.best["val_class"]


def test_a_backup_restores_a_run_after_a_dropped_write(
    alone, scenes, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(trainer, "MAX_SAVING_FRACTION", 1e9)
    options = {"out": tmp_path / "run", "backup": tmp_path / "drive", "tensorboard": True}
    stop_at(monkeypatch, 14)
    with pytest.raises(KeyboardInterrupt):
        jaxdet.train(data=scenes, **options, **SETTINGS)
    shutil.rmtree(tmp_path / "run")
    _, newest = sorted((tmp_path / "drive").iterdir())
    newest.write_bytes(newest.read_bytes()[:-999])
    stop_at(monkeypatch, 0)
    assert read_last_weights(jaxdet.train(data=scenes, **options, **SETTINGS)) == read_last_weights(
        alone
    )
    assert "at step 12" in capsys.readouterr().err
    assert any(b"train/box" in file.read_bytes() for file in tmp_path.glob("run/tensorboard/*"))


def start_pair(settings, fatal_step):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    return [
        subprocess.Popen(
            [sys.executable, "-c", PROCESS_SCRIPT, json.dumps(settings, default=str)],
            env=os.environ
            | shared
            | {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": str(rank)}
            | {"FATAL_STEP": str(fatal_step * rank)},
            cwd=Path(__file__).parents[2],
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]


def test_two_processes_agree_with_one_and_resume_after_a_kill(alone, scenes, tmp_path):
    settings = SETTINGS | {"data": scenes, "out": tmp_path / "two"}
    process_0, killed = start_pair(settings, fatal_step=9)
    assert killed.wait(200) == -signal.SIGKILL
    process_0.kill()  # as srun would
    process_0.wait()
    shutil.copytree(tmp_path / "two", tmp_path / "then one")
    pair = start_pair(settings, fatal_step=0)
    stderr_texts = [process.communicate(timeout=200)[1] for process in pair]
    assert [process.returncode for process in pair] == [0, 0], stderr_texts
    assert "2 × cpu" in stderr_texts[0]
    assert "at step 6" in stderr_texts[0]
    assert "epoch" not in stderr_texts[1]
    jaxdet.train(**settings | {"out": tmp_path / "then one"})
    expected, *others = (
        jax.flatten_util.ravel_pytree(read_model(directory / "last.safetensors").variables)[0]
        for directory in (alone.folder, tmp_path / "two", tmp_path / "then one")
    )
    for weights in others:
        np.testing.assert_allclose(weights, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_STEP_TASKS_PER_NODE": "1(x2)"}, [0, 1, 2, 3]),
        ({"SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_LOCALID": "2"}, [2]),
        ({"SLURM_STEP_TASKS_PER_NODE": "1,2", "SLURM_LOCALID": "1"}, [2, 3]),
        (
            {
                "SLURM_STEP_TASKS_PER_NODE": "4(x2)",
                "SLURM_LOCALID": "3",
                "CUDA_VISIBLE_DEVICES": "0",
            },
            [0],
        ),
    ],
)
def test_slurms_tasks_share_their_nodes_gpus(environment, expected):
    job = {"SLURM_STEP_NUM_TASKS": "8", "SLURM_NODEID": "1", "SLURM_LOCALID": "0"}
    assert read_cluster_settings(job | environment, gpu_count=4)["local_device_ids"] == expected
    assert read_cluster_settings({"SLURM_NTASKS": "8", "SLURM_JOB_ID": "1"}, gpu_count=4) is None


def test_the_jobs_memory_limit_is_respected(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    assert memory.get_usable_memory() > 1e8
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    assert memory.get_usable_memory() == 0
