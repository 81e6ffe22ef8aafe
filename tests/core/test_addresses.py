"""Secrets in camera addresses, and TLS."""

import functools
import http.server
import ssl
import threading

import numpy as np
import pytest
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdet import JaxdetError
from jaxdet.cli.main import main
from jaxdet.core.addresses import redact_address
from jaxdet.io.video.camera import Camera
from tests.core.videos import encode_video

# Only secrets have capital letters, so any that remain are a leak.
SECRETS = st.from_regex(
    r"[A-Z]{1,4}([@:/?#&=;!$%+*. -]{1,2}[A-Z0-9]{0,3}[A-Z]){0,3}", fullmatch=True
)
HOSTS = st.sampled_from(["host", "host:8080", "camera.local", "192.0.2.1:554", "[::1]:554"])
TEMPLATES = st.sampled_from(
    [
        "rtsp://USER:{secret}@{host}/live",
        "rtsp://USER:{secret}@{host}/live?channel=1&token={secret}",
        "http://{host}/cam?user=USER&pwd={secret}",
        "http://{host}?{secret}",
        "http://{host}/cam#{secret}",
        "rtsp://{host}/user=admin_password={secret}_channel=1.sdp",
        "rtsp://{host}/live;auth={secret}",
        "USER:{secret}@{host}/live",
    ]
)


@settings(max_examples=1000)
@given(TEMPLATES, HOSTS, SECRETS)
def test_secrets_are_fully_redacted(template, host, secret):
    assert redact_address(template.format(host=host, secret=secret)).islower()


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("http://host/cam?user=admin&pwd=Site@SECRET", "http://host/cam"),
        (
            "rtsp://me:p@ss@192.0.2.1:554/Streaming/Channels/101",
            "rtsp://192.0.2.1:554/Streaming/Channels/101",
        ),
        ("/dev/video0", "/dev/video0"),
    ],
)
def test_the_host_and_path_are_kept(address, expected):
    assert redact_address(address) == expected


def test_redacted_access_tokens_still_distinguish_cameras():
    first, second = (redact_address(f"rtsps://nvr:7441/AbCd1234EfGh567{x}") for x in "XY")
    assert first != second
    assert (first + second).islower()


@pytest.mark.parametrize(
    "arguments",
    [
        ["monitor", "--source", "rtsp://me:SECRET@127.0.0.1/a", "--out", "out"],
        ["monitor", "--site=rtsp://me:SECRET@127.0.0.1/a", "--out", "out"],
        ["monitor", "me:SECRET@127.0.0.1/a", "--out", "out"],
        ["monitor", "srt://127.0.0.1:9?passphrase=SECRET", "--out", "out"],
        ["predict", "rtsp://me:SECRET@127.0.0.1/a", "ppe"],
    ],
)
def test_a_mistyped_command_does_not_echo_a_secret(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    try:
        status = main(arguments)
    except SystemExit as error:
        status = error.code
    assert status == 2
    assert "SECRET" not in "".join(capsys.readouterr())


def test_tls_cameras_are_verified_against_the_systems_certificates(tmp_path, monkeypatch):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "a.mkv").write_bytes(
        encode_video([np.zeros((32, 32, 3), np.uint8)] * 4, "matroska")
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        camera = Camera(f"https://127.0.0.1:{server.server_port}/a.mkv")
        with pytest.raises(JaxdetError, match="cannot be read"):
            list(camera.read_frames())
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert len(list(camera.read_frames())) == 4
        server.shutdown()
