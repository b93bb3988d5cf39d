"""The S3 client's deadlines, and the AWS_* and proxy variables that configure it."""

import base64
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from boostyard.errors import BoostyardError
from boostyard_app.storage import s3 as client
from boostyard_app.storage import store_errors
from boostyard_app.storage.objects import Storage
from boostyard_workers.data.sources.store import Store
from tests.support.certificates import self_signed
from tests.support.s3_client import s3_environment
from tests.support.s3_proxy import S3Proxy
from tests.support.servers import LOOPBACK, free_port


@pytest.fixture
def url(s3):
    return f"s3://{s3.bucket}/{secrets.token_hex(4)}"


@pytest.fixture
def proxy(s3):
    with S3Proxy(s3) as proxy:
        yield proxy


def round_trip(url, content=b"trees"):
    storage = Storage(url)
    return storage.read(storage.write("model", [content]))


@pytest.mark.slow
def test_an_object_of_several_parts_survives_a_round_trip(proxy, url):
    content = secrets.token_bytes(11 << 20)
    with s3_environment(proxy.environment):
        assert round_trip(url, content) == content


@pytest.mark.slow
def test_an_answer_that_takes_eight_seconds_arrives(proxy, url):
    with s3_environment(proxy.environment), proxy.delaying(8):
        assert Storage(url).names_in("empty") == set()
    assert len(proxy.requests) == 1


@pytest.mark.slow
def test_a_silent_server_is_asked_four_times_and_then_counts_as_down(proxy, url, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_TIMEOUT_SECONDS", 1)
    with s3_environment(proxy.environment), proxy.delaying(), pytest.raises(OSError) as raised:
        Storage(url).check_reachable("any")
    assert store_errors.is_outage(raised.value)
    assert len(proxy.requests) == 4


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The path of a self-signed certificate for loopback, and a server's context that uses it."""
    return self_signed(tmp_path_factory.mktemp("tls"), f"IP:{LOOPBACK}")


def test_a_private_authority_is_trusted_through_aws_ca_bundle(s3, url, certificate):
    path, context = certificate
    with S3Proxy(s3, context) as tls, s3_environment(tls.environment | {"AWS_CA_BUNDLE": path}):
        assert round_trip(url) == b"trees"


def test_an_untrusted_certificate_is_not_an_outage(s3, url, certificate, monkeypatch):
    monkeypatch.setattr("boostyard_workers.data.sources.store.OTHER_ERROR_RETRIES", 0)
    with (
        S3Proxy(s3, certificate[1]) as tls,
        s3_environment(tls.environment),
        pytest.raises(BoostyardError) as raised,
    ):
        Store(url, outage_seconds=0).put("model", b"trees")
    assert raised.value.code == "storage_failed"
    assert "Set AWS_CA_BUNDLE" in raised.value.message


def test_requests_go_through_the_proxy_with_its_password(s3, proxy, url):
    address = proxy.url.replace("//", "//me:p%40ss@")
    with s3_environment(s3.environment | {"HTTP_PROXY": address}):
        assert round_trip(url) == b"trees"
    logins = {request.headers["Proxy-Authorization"] for request in proxy.requests}
    assert logins == {f"Basic {base64.b64encode(b'me:p@ss').decode()}"}


@pytest.mark.parametrize("exempt", [LOOPBACK, "example.test, 127.0.0.0/8"])
def test_no_proxy_exempts_the_endpoint(s3, proxy, url, exempt):
    with s3_environment(s3.environment | {"HTTP_PROXY": proxy.url, "NO_PROXY": exempt}):
        assert round_trip(url) == b"trees"
    assert not proxy.requests


@pytest.mark.parametrize(
    ("name", "value"),
    [("HTTP_PROXY", f"http://me:secret@{LOOPBACK}:port"), ("AWS_CA_BUNDLE", "/absent.pem")],
)
def test_a_bad_variable_is_named_without_its_password(s3, url, name, value):
    with s3_environment(s3.environment | {name: value}), pytest.raises(OSError) as raised:
        round_trip(url)
    assert name in str(raised.value)
    assert "secret" not in str(raised.value)


class Redirecting(BaseHTTPRequestHandler):
    """Answers as an AWS endpoint does for a bucket in another region."""

    def do_HEAD(self):
        self.send_response(301)
        self.send_header("x-amz-bucket-region", "eu-north-1")
        self.end_headers()


KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}


def test_a_bucket_outside_the_configured_region_is_found(monkeypatch):
    with HTTPServer((LOOPBACK, 0), Redirecting) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setattr(client, "AWS_URL", f"http://{LOOPBACK}:{server.server_port}")
        with s3_environment(KEYS | {"AWS_REGION": "us-west-2"}):
            assert client.filesystem_for("bucket").region == "eu-north-1"


def test_a_failed_region_lookup_falls_back_to_aws_region_or_is_an_outage(monkeypatch):
    monkeypatch.setattr(client, "AWS_URL", f"http://{LOOPBACK}:{free_port()}")
    with s3_environment(KEYS | {"AWS_REGION": "us-west-2"}):
        assert client.filesystem_for("bucket").region == "us-west-2"
    with s3_environment(KEYS), pytest.raises(OSError, match="Set AWS_REGION") as raised:
        client.filesystem_for("bucket")
    assert store_errors.is_outage(raised.value)
