"""Time the training step with each optimizer, and attribute the first's time to parts and kernels.

python benchmarks/step_profile.py --data DATASET/data.yaml --optimizers muon adamw sophia
"""

import itertools
import json
import re
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import jax
import tyro

from jaxdet.data.reading import read_dataset
from jaxdet.models import registry
from jaxdet.models.model import Model
from jaxdet.models.yolo.network import initialize_variables
from jaxdet.training.config.recipe import DatasetStatistics, resolve_config
from jaxdet.training.config.schema import Config
from jaxdet.training.data.images import load_images
from jaxdet.training.data.loader import TrainDataLoader
from jaxdet.training.device_selection import create_mesh
from jaxdet.training.state import create_state
from jaxdet.training.train_step import select_train_step_class

# The first pattern that matches an instruction's name stack determines its part.
PART_PATTERNS = {
    "augmentation": "augmentation",
    "update": "update",
    "assigner": "assigner",
    "loss": r"\bloss\b",
    "backward": r"transpose\(",
    "forward": r"jvp\(",
    "other": "",
}
HESSIAN_INTERVAL = 10
PROFILED_STEP_COUNT = 3
LISTED_KERNEL_COUNT = 12


class StepRunner:
    """The trainer's step and data loader, without validation or checkpoints."""

    def __init__(self, data, device, **settings):
        config = Config(**settings)
        mesh = create_mesh(config, device)
        self.platform = mesh.platform
        dataset = read_dataset(data, ["train", "val"])
        images = load_images(dataset, config.image_size, skip_invalid=False)
        dataset_statistics = DatasetStatistics(len(images.train.samples), len(dataset.classes))
        self.config = config = resolve_config(config, dataset_statistics, None, mesh.devices[0])
        variables = initialize_variables(
            registry.create_spec(config.model, len(dataset.classes)).module, config.seed
        )
        model = Model(config.model, dataset.classes, config.image_size, variables, ())
        loader = TrainDataLoader(
            images.train, config, mesh, mesh.can_hold(images.size), len(dataset.classes)
        )
        self.state = mesh.replicate(
            create_state(variables, model.spec, config, loader.steps_per_epoch)
        )
        self.train_step = select_train_step_class(mesh.platform, config, model.spec)(
            model, {"params": {}}, None, config, loader.steps_per_epoch, mesh
        )
        self.programs = self.train_step.create_programs(self.state, loader.load_step(0))
        self.batches = enumerate(loader.prefetch_steps(0))

    def run_steps(self, step_count, synchronize=False):
        """Return the mean seconds per step, and the median seconds that the call takes to return.

        With `synchronize`, each step starts on an idle device, so no call waits for an earlier one.
        """
        call_seconds = []
        previous = None
        start = time.perf_counter()
        for step, batches in itertools.islice(self.batches, step_count):
            call_start = time.perf_counter()
            self.state, losses = self.train_step(self.state, batches, step)
            call_seconds.append(time.perf_counter() - call_start)
            jax.block_until_ready(losses if synchronize else previous)
            previous = losses
        jax.block_until_ready(self.state)
        return (time.perf_counter() - start) / step_count, statistics.median(call_seconds)

    def profile_kernels(self):
        """Return milliseconds per step by part and by kernel, and the kernel count per step."""
        name_stacks = {}
        for program in self.programs:
            text = program.wait_for_executable().as_text()
            module = re.match(r"HloModule ([\w.-]+)", text)[1]
            for name, stack in re.findall(r'%([\w.-]+) = .*?op_name="([^"]*)"', text):
                name_stacks[module, name] = stack
        with tempfile.TemporaryDirectory() as directory:
            with jax.profiler.trace(directory):
                self.run_steps(PROFILED_STEP_COUNT)
            trace_path = next(Path(directory).rglob("*.xplane.pb"))
            planes = list(jax.profiler.ProfileData.from_file(str(trace_path)).planes)
        device_planes = [plane for plane in planes if plane.name.startswith("/device:")]
        parts = Counter()
        kernels = Counter()
        kernel_count = 0
        for line in (line for plane in device_planes or planes for line in plane.lines):
            for event in line.events:
                stats = dict(event.stats)
                if "hlo_op" not in stats or event.name.startswith(("end:", "while", "call")):
                    continue
                stack = name_stacks.get((stats.get("hlo_module"), stats["hlo_op"]), "")
                part = next(name for name, rule in PART_PATTERNS.items() if re.search(rule, stack))
                milliseconds = event.duration_ns / 1e6 / PROFILED_STEP_COUNT
                parts[part] += milliseconds
                kernels[re.sub(r"[._]\d+$", "", event.name)[:80]] += milliseconds
                kernel_count += 1
        return parts, kernels, kernel_count // PROFILED_STEP_COUNT


def main(
    data: Path,
    device: str = "auto",
    image_size: int = 640,
    optimizers: tuple[str, ...] = ("muon",),
    precision: str | None = None,
    round_count: int = 5,
):
    """Print the timings as JSON. Optimizers alternate in rounds, so noise affects them equally."""
    settings = {"image_size": image_size, "precision": precision}
    runners = {name: StepRunner(data, device, optimizer=name, **settings) for name in optimizers}
    first = runners[optimizers[0]]
    on_cpu = first.platform == "cpu"
    step_count = HESSIAN_INTERVAL * (1 if on_cpu else 5)
    for runner in runners.values():
        runner.run_steps(2)
    rounds = [
        {name: runner.run_steps(step_count)[0] for name, runner in runners.items()}
        for _ in range(round_count)
    ]
    parts, kernels, kernel_count = first.profile_kernels()
    result = {
        "step_ms": {
            name: 1000 * statistics.median(seconds[name] for seconds in rounds) for name in runners
        },
        "program_count": len(first.programs),
        "array_count": len(first.programs[-1].input_specs),
        "host_ms": None if on_cpu else 1000 * first.run_steps(20, synchronize=True)[1],
        "kernel_count": kernel_count,
        "part_ms": dict(parts.most_common()),
        "kernel_ms": dict(kernels.most_common(LISTED_KERNEL_COUNT)),
    }
    print(json.dumps(result, indent=1))


if __name__ == "__main__":
    tyro.cli(main)
