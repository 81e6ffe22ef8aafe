"""Alerts, against an HTTP server and a Mosquitto broker on the loopback interface."""

import base64
import contextlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time

import pytest

import jaxdet
from jaxdet.io.image_io import write_image
from jaxdet.monitoring.alerts import delivery
from jaxdet.monitoring.alerts.webhook import format_body
from tests.monitoring.fakes import SITE, draw_worker

NONE_UNDELIVERED = {"pending": 0, "rejected": 0}


class RecordingHandler(http.server.BaseHTTPRequestHandler):
    """Answers with the server's scripted `responses`, and after those with 200."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, headers = self.server.responses.pop(0) if self.server.responses else (200, {})
        self.server.requests.append((self.path, status, body, time.monotonic()))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    with http.server.HTTPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.responses = []
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def monitor(site, tmp_path, monkeypatch):
    """Return a function that monitors one new image with a violation for each name."""
    monkeypatch.setattr(delivery, "RETRY_DELAYS", (0.01,) * 3)
    monkeypatch.setattr(delivery, "IDLE_TIMEOUT_SECONDS", 0.7)
    monkeypatch.chdir(tmp_path)

    def run_monitor(settings, *names):
        for name in names:
            write_image(tmp_path / name, draw_worker(False))
        return jaxdet.monitor(*names, site=site(SITE + settings), out=tmp_path / "out")

    return run_monitor


def list_accepted(server):
    return [body["camera"] for _, status, body, _ in server.requests if status == 200]


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_followed_with_the_whole_body(server, monitor, status):
    server.responses = [(status, {"Location": "/new"})]
    result = monitor(f"webhook: {{url: '{server.url}/old'}}", "a.jpg")
    first, second = server.requests
    assert (first[0], second[0]) == ("/old", "/new")
    assert first[2] == second[2]
    assert result.undelivered_alerts == NONE_UNDELIVERED


def test_a_redirect_to_another_host_is_not_followed(server, monitor):
    server.responses = [(302, {"Location": f"http://localhost:{server.server_port}/"})]
    result = monitor(f"webhook: {{url: '{server.url}'}}", "a.jpg")
    assert len(server.requests) == result.undelivered_alerts["rejected"] == 1


def test_retry_after_is_honoured(server, monitor):
    server.responses = [(429, {"Retry-After": "1"})]
    monitor(f"webhook: {{url: '{server.url}'}}", "a.jpg", "b.jpg")
    assert list_accepted(server) == ["a.jpg", "b.jpg"]
    assert server.requests[1][3] - server.requests[0][3] >= 1


def test_a_rejection_blocks_nothing_and_is_resent_only_to_a_new_address(server, monitor):
    server.responses = [(404, {})]
    monitor(f"webhook: {{url: '{server.url}/typo'}}", "a.jpg", "b.jpg")
    result = monitor(f"webhook: {{url: '{server.url}/typo'}}", "c.jpg")
    assert result.undelivered_alerts == {"pending": 0, "rejected": 1}
    assert "HTTP 404" in (result.folder / "report.html").read_text()
    result = monitor(f"webhook: {{url: '{server.url}/right'}}", "d.jpg")
    assert list_accepted(server) == ["b.jpg", "c.jpg", "a.jpg", "d.jpg"]
    assert result.undelivered_alerts == NONE_UNDELIVERED


def test_an_alert_that_causes_a_server_error_does_not_block_the_queue(server, monitor):
    server.responses = [(503, {"Retry-After": "0.3"})] + [(500, {})] * 2
    monitor(f"webhook: {{url: '{server.url}'}}", "a.jpg", "b.jpg")
    assert list_accepted(server) == ["b.jpg", "a.jpg"]


def test_pending_alerts_are_reported_and_persisted(server, monitor, capsys, monkeypatch):
    monkeypatch.setenv("HOOK", f"{server.url}/SECRET?key=SECRET")
    settings = "webhook: {url: '${HOOK}', pictures: true}"
    server.responses = [(503, {})] * 9999
    result = monitor(settings, "a.jpg")
    assert result.undelivered_alerts == {"pending": 1, "rejected": 0}
    assert "1 pending" in (result.folder / "report.html").read_text()
    log = capsys.readouterr().err
    stored = b"".join(path.read_bytes() for path in result.folder.rglob("*") if path.is_file())
    assert "1 pending" in log
    assert "SECRET" not in log
    assert b"SECRET" not in stored

    time.sleep(0.1)  # for an attempt that was in flight
    server.responses = []
    assert monitor(settings, "b.jpg").undelivered_alerts == NONE_UNDELIVERED
    assert list_accepted(server) == ["a.jpg", "b.jpg"]
    snapshot = (result.folder / result.events[0].snapshot).read_bytes()
    assert base64.b64decode(server.requests[-2][2]["jpeg"]) == snapshot


def test_chat_services_get_the_fields_that_they_require_as_plain_text():
    message = {"text": "<!channel> [a](b)", "jpeg": "data"}
    assert format_body(message, "hooks.slack.com") == {
        "text": "&lt;!channel&gt; [a](b)",
        "mrkdwn": False,
    }
    teams = format_body(message, "prod-1.westus.logic.azure.com")
    (attachment,) = teams["attachments"]
    assert teams["type"] == "message"
    assert "jpeg" not in teams
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["body"][0]["inlines"] == [
        {"type": "TextRun", "text": message["text"]}
    ]


@contextlib.contextmanager
def run_broker(directory, port):
    subprocess.run(
        ["mosquitto_passwd", "-c", "-b", directory / "passwords", "me", "p@ss"], check=True
    )
    (directory / "acl").write_text("user me\ntopic site/#\n")
    (directory / "broker.conf").write_text(
        f"listener {port} 127.0.0.1\nuser root\n"  # `user` applies only when started as root
        f"password_file {directory}/passwords\nacl_file {directory}/acl\n"
    )
    with subprocess.Popen(
        [MOSQUITTO, "-c", directory / "broker.conf"], stderr=subprocess.PIPE, text=True
    ) as broker:
        try:
            assert any("running" in line for line in broker.stderr)
            yield
        finally:
            broker.terminate()


MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


@pytest.mark.skipif(not MOSQUITTO and not os.environ.get("CI"), reason="Mosquitto is not installed")
def test_mqtt_alerts_are_retried_until_the_broker_is_up_and_authorizes_them(monitor, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = f"mqtt: {{url: 'mqtt://me:p%40ss@127.0.0.1:{port}', topic: TOPIC}}"
    assert (
        monitor(settings.replace("TOPIC", "site/ppe"), "a.jpg").undelivered_alerts["pending"] == 1
    )
    subscriber = ["mosquitto_sub", "-h", "127.0.0.1", "-p", str(port), "-u", "me", "-P", "p@ss"]
    subscriber += ["-t", "site/ppe", "-q", "1", "-c", "-i", "persistent-session"]
    with run_broker(tmp_path, port):
        subprocess.run([*subscriber, "-E"], check=True, timeout=10)
        denied = monitor(settings.replace("TOPIC", "denied"), "b.jpg")
        assert denied.undelivered_alerts["pending"] == 2
        allowed = monitor(settings.replace("TOPIC", "site/ppe"), "c.jpg")
        assert allowed.undelivered_alerts == NONE_UNDELIVERED
        output = subprocess.check_output([*subscriber, "-C", "3"], timeout=10)
    assert [json.loads(line)["camera"] for line in output.splitlines()] == [
        "a.jpg",
        "b.jpg",
        "c.jpg",
    ]
