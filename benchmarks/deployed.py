"""Measure inference end to end beside Ultralytics: files, back ends and live cameras.

    python benchmarks/deployed.py --peer PEER/bin/python --weights MODEL.pt --images DIR \
        --video VIDEO --out DIR

The peer's environment needs ultralytics, onnx, onnxslim, onnxruntime, openvino and lap. The model
has construction-safety's classes. Use a quiet machine.
"""

import datetime
import functools
import http.server
import itertools
import json
import logging
import shutil
import sys
import threading
import time
import timeit
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import tyro
import yaml
from commands import Commands

import jaxdet
from jaxdet.io.drawing import create_contact_sheet
from jaxdet.io.image_io import find_images, read_image, write_image
from jaxdet.io.video.video_file import VideoWriter, read_video

SIZE = 640
FRAME_RATE = 25
CAMERA_RATE = 5
LIVE_SECONDS = 9
LIVE_WARM_UP_SECONDS = 3
ITEMS = {
    "helmet": {"worn": "helmet", "missing": "no-helmet", "part": "head"},
    "vest": {"worn": "vest", "missing": "no-vest", "part": "torso"},
}


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@dataclass
class InferenceBenchmark:
    """The options of the inference benchmark.

    Attributes:
        video: is rewritten as 720p, portrait and 4K clips.
        count: the images or frames in each source.
    """

    peer: Path
    weights: Path
    images: Path
    video: Path
    out: Path
    count: int = 60

    def run_jobs(self):
        self.out = self.out.resolve()
        self.out.mkdir(parents=True, exist_ok=True)
        self.commands = Commands(self.peer, self.out)
        self.run_peer_job = functools.partial(self.commands.run_peer_job, size=SIZE)
        weights = shutil.copyfile(self.weights, self.out / "peer.pt")  # the peer exports beside it
        peer_files = {"PyTorch": weights, "ONNX": self.run_peer_job("export", weights=weights)}
        peer_files["OpenVINO"] = self.run_peer_job(
            "convert_to_openvino", weights=peer_files["ONNX"]
        )
        jaxdet_file = jaxdet.export(weights, out=self.out / "jaxdet.onnx", image_size=SIZE).file
        sources = self.write_sources()
        print(f"{'images a second':<28}", *(f"{name:>10}" for name in sources))
        for name, path in peer_files.items():
            seconds = self.run_peer_job("deployed", weights=path, sources=list(sources.values()))
            self.print_rates(f"peer, {name}", seconds)
        for model, runtime in itertools.product((jaxdet_file, "ppe"), ("onnxruntime", "openvino")):
            detector = jaxdet.load(model, image_size=SIZE, runtime=runtime)
            jobs = (functools.partial(jaxdet.predict, detector, x) for x in sources.values())
            seconds = [min(timeit.repeat(job, number=1, repeat=2)) for job in jobs]
            self.print_rates(f"{Path(model).stem}, {runtime}", seconds)
        self.time_commands(jaxdet_file, peer_files["ONNX"], sources["720p"])
        self.count_cameras(jaxdet_file, peer_files)

    def print_rates(self, name, seconds):
        print(
            f"{name:<28}", *(f"{self.count / duration:10.1f}" for duration in seconds), flush=True
        )

    def write_clip(self, name, size, count):
        with VideoWriter(path := self.out / f"{name}.mp4") as writer:
            for index, frame in enumerate(itertools.islice(read_video(self.video), count)):
                writer.write(cv2.resize(frame.rgb, size), index / FRAME_RATE)
        return path

    def write_sources(self):
        sizes = {"720p": (1280, 720), "portrait": (720, 1280), "4K": (3840, 2160)}
        sources = {name: self.write_clip(name, size, self.count) for name, size in sizes.items()}
        paths = find_images(self.images)[: self.count]
        tiles = [cv2.resize(read_image(path), (320, 240)) for path in paths]
        for index, path in enumerate(paths):
            write_image(self.out / f"photos/{index}.jpg", read_image(path))
            write_image(
                self.out / f"crowded/{index}.jpg",
                create_contact_sheet(np.roll(tiles, index, 0)[:16]),
            )
        return sources | {name: self.out / name for name in ("photos", "crowded")}

    def time_commands(self, jaxdet_file, peer_file, source):
        jaxdet_command = [
            sys.executable,
            "-m",
            "jaxdet",
            "predict",
            jaxdet_file,
            source,
            "--runtime=onnxruntime",
        ]
        jobs = {
            "jaxdet": lambda: self.commands.call(jaxdet_command, {}),
            "peer": lambda: self.run_peer_job(
                "call", weights=peer_file, method="predict", source=source, verbose=False
            ),
        }
        for name, job in jobs.items():
            seconds = timeit.timeit(job, number=1)
            print(f"{name}: {seconds:.1f} s for a whole process on the 720p clip, in onnxruntime")

    def count_cameras(self, jaxdet_file, peer_files):
        """The peer reads every fifth frame of one file, and jaxdet monitors real-time streams."""
        clip = self.write_clip("camera", (1280, 720), LIVE_SECONDS * FRAME_RATE)
        for name, path in peer_files.items():
            seconds = self.run_peer_job(
                "track", weights=path, source=clip, stride=FRAME_RATE // CAMERA_RATE
            )
            print(f"peer's track, {name}: {LIVE_SECONDS / seconds:.1f} cameras", flush=True)
        handler = functools.partial(QuietHandler, directory=self.out)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}/{clip.name}"
            for model in (str(jaxdet_file), "ppe"):
                camera_count = 4
                for _ in range(3):
                    rates = self.monitor_cameras(model, url, camera_count)
                    span = f"{min(rates):.1f} to {max(rates):.1f} fps"
                    print(f"{Path(model).stem}: {camera_count} cameras at {span}", flush=True)
                    is_sustained = min(rates) > 0.95 * CAMERA_RATE
                    camera_count += 1 if is_sustained else -1
            server.shutdown()

    def monitor_cameras(self, model, url, count):
        """Return the frames a second that each camera had analysed."""
        cameras = {f"camera-{index}": f"{url}?{index}" for index in range(count)}
        site = {"model": model, "image_size": SIZE, "person": "person", "require": ITEMS}
        site |= {"cameras": cameras, "max_fps": CAMERA_RATE, "runtime": "onnxruntime"}
        (self.out / "site.yaml").write_text(yaml.safe_dump(site))
        shutil.rmtree(directory := self.out / "monitor", ignore_errors=True)
        threading.Timer(LIVE_SECONDS, (stop := threading.Event()).set).start()
        start = time.time() + LIVE_WARM_UP_SECONDS
        jaxdet.monitor(site=self.out / "site.yaml", out=directory, stop=stop)
        records = map(json.loads, (directory / "workers.jsonl").read_text().splitlines())
        counts = Counter(
            record["source"]
            for record in records
            if datetime.datetime.fromisoformat(record["time"]).timestamp() >= start
        )
        return [counts[name] / (LIVE_SECONDS - LIVE_WARM_UP_SECONDS) for name in cameras]


if __name__ == "__main__":
    logging.getLogger("jaxdet").setLevel("WARNING")
    tyro.cli(InferenceBenchmark).run_jobs()
