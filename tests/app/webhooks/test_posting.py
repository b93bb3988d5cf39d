"""What one try sends, where it connects, and how it ends with a receiver that misbehaves."""

import base64
import logging
import socket
import ssl
import time

import pytest
from structlog.testing import capture_logs

from boostyard import BoostyardError
from boostyard_app.webhooks import posting
from tests.app.webhooks.conftest import LOOPBACK
from tests.support.certificates import self_signed
from tests.support.receivers import answering, never_answering
from tests.support.waiting import until


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return self_signed(tmp_path_factory.mktemp("tls"), "DNS:listed.test")


def dripping(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nDrip: ")
    while True:
        handler.wfile.write(b".")
        time.sleep(0.02)


def endless_after(start):
    def answer(handler):
        handler.wfile.write(start)
        while True:
            handler.wfile.write(b"x" * 65536)

    return answer


def echoing_the_request(handler):
    handler.wfile.write(handler.raw_requestline + b"\r\n")


@pytest.mark.parametrize("answer", [never_answering, dripping])
def test_the_deadline_covers_the_whole_try(rig, answer):
    tried = rig.try_once(rig.receiver(answer).url, webhook_timeout_seconds=0.6)
    assert (tried.status, tried.error.code) == (None, "receiver_timeout")
    assert tried.seconds >= 0.6


@pytest.mark.parametrize(
    ("answer", "status", "code"),
    [
        (endless_after(b"HTTP/1.1 200 OK\r\n\r\n"), 200, None),
        (endless_after(b"HTTP/1.1 200 OK\r\nHuge: "), None, "connection_broken"),
        (lambda handler: None, None, "connection_broken"),
    ],
)
def test_an_endless_or_absent_answer_ends_the_try_before_its_deadline(rig, answer, status, code):
    tried = rig.try_once(rig.receiver(answer).url, webhook_timeout_seconds=3600)
    assert (tried.status, tried.error and tried.error.code) == (status, code)


def test_redirects_and_proxy_variables_are_not_followed(rig, monkeypatch):
    elsewhere = rig.receiver()
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://{elsewhere.host}")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    tried = rig.try_once(rig.receiver(answering(307, Location=elsewhere.url)).url)
    assert (tried.status, tried.error.code, elsewhere.requests) == (307, "bad_status", [])
    assert "Redirects are not followed" in tried.error.message


def test_credentials_reach_the_receiver_and_no_log_or_error(rig, caplog):
    caplog.set_level(logging.INFO)
    receiver = rig.receiver(echoing_the_request)
    with capture_logs() as logs:
        tried = rig.try_once(f"http://me:hunter2%40@{receiver.host}/hunter2?token=hunter2")
        until(lambda: "webhook tried" in str(logs), "the try is logged")

    (request,) = receiver.requests
    assert request.path == "/hunter2?token=hunter2"
    assert request.headers["authorization"] == f"Basic {base64.b64encode(b'me:hunter2@').decode()}"
    assert tried.error.code == "connection_broken"
    written = f"{logs} {caplog.text} {tried}"
    assert "hunter2" not in written
    assert "whsec_" not in written


def test_a_bug_fails_only_its_try_and_is_logged_without_its_message(rig, monkeypatch):
    async def crash(_, lease):
        raise RuntimeError(lease.url)

    monkeypatch.setattr(posting.Poster, "post", crash)
    with capture_logs() as logs:
        assert rig.try_once(f"{rig.receiver().url}/hunter2").error.code == "internal_error"
    assert "RuntimeError" in str(logs)
    assert "hunter2" not in str(logs)


@pytest.mark.parametrize(
    ("host", "allowed", "code"),
    [
        (LOOPBACK, "", "host_not_allowed"),
        ("a.wild.test", "*.wild.test:*", "address_not_allowed"),
        ("listed.test", "*:*", "address_not_allowed"),
    ],
)
def test_the_host_and_its_address_are_checked_at_each_try(rig, host, allowed, code):
    receiver = rig.receiver()
    tried = rig.try_once(receiver.url.replace(LOOPBACK, host), webhook_hosts=allowed)
    assert (tried.error.code, receiver.requests) == (code, [])
    assert "BOOSTYARD_WEBHOOK_HOSTS" in tried.error.message


def test_an_unknown_name_is_reported(rig, names):
    def fail():
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    names["listed.test"] = fail
    assert rig.try_once("http://listed.test").error.code == "host_not_found"


@pytest.mark.parametrize(("more", "code"), [([], "connection_failed"), ([LOOPBACK], None)])
def test_the_next_address_is_tried_when_one_refuses(rig, names, more, code):
    receiver = rig.receiver()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.2", receiver.server_port))
        names["listed.test"] = lambda: ["127.0.0.2", *more]
        tried = rig.try_once(receiver.url.replace(LOOPBACK, "listed.test"))
    assert (tried.error and tried.error.code, len(receiver.requests)) == (code, len(more))


def test_the_checked_address_is_called_under_the_hosts_name_and_a_private_authority(
    rig, certificate
):
    path, context = certificate
    receiver = rig.receiver(tls=context)
    host = f"listed.test:{receiver.server_port}"
    assert rig.try_once(f"https://{host}", webhook_ca_file=path).status == 204
    assert receiver.requests[0].headers["host"] == host


@pytest.mark.parametrize(("host", "is_trusted"), [("listed.test", False), (LOOPBACK, True)])
def test_an_untrusted_or_misnamed_certificate_is_refused(rig, certificate, host, is_trusted):
    path, context = certificate
    receiver = rig.receiver(tls=context)
    url = f"https://{host}:{receiver.server_port}"
    tried = rig.try_once(url, webhook_ca_file=path if is_trusted else None)
    assert (tried.error.code, receiver.requests) == ("tls_failed", [])
    assert "BOOSTYARD_WEBHOOK_CA_FILE" in tried.error.message


def test_a_receiver_that_cannot_shake_hands_is_reported(rig):
    receiver = rig.receiver(tls=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    assert rig.try_once(f"https://{receiver.host}").error.code == "tls_failed"


def test_a_bad_ca_file_is_reported_at_start_up(rig):
    with pytest.raises(BoostyardError, match="BOOSTYARD_WEBHOOK_CA_FILE"):
        rig.start_sender(webhook_ca_file=__file__)
