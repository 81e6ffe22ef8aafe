"""Running each side's commands in a process of its own."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Commands:
    """Runs and times commands of jaxdet and of the peer.

    `peer` is the Python of an environment that has Ultralytics. `out` gets the log.
    """

    peer: Path
    out: Path
    device: str = "cpu"
    deadline: float | None = None  # of `time.monotonic`; a command still running then is killed

    def run_peer_job(self, job, **settings):
        """Run one of peer.py's jobs."""
        result = self.out / "peer-result.json"
        settings |= {"job": job, "result": result, "device": "cpu" if self.device == "cpu" else 0}
        (self.out / "peer-settings").mkdir(parents=True, exist_ok=True)
        environment = {
            "YOLO_OFFLINE": "true",
            "YOLO_AUTOINSTALL": "false",
            "YOLO_CONFIG_DIR": str(self.out / "peer-settings"),
            "CI": "true",  # turns off OpenVINO's telemetry
            "ORT_DISABLE_TELEMETRY": "1",
        }
        script = Path(__file__).with_name("peer.py").resolve()
        self.call([self.peer.absolute(), script, json.dumps(settings, default=str)], environment)
        return json.loads(result.read_text())

    def call(self, command, environment):
        """Return the command's standard output. The rest goes to the log."""
        with (self.out / "log.txt").open("a") as log:
            options = {"stderr": log, "env": os.environ | environment, "cwd": self.out}
            timeout = self.deadline and max(self.deadline - time.monotonic(), 0)
            return subprocess.check_output(list(map(str, command)), timeout=timeout, **options)
