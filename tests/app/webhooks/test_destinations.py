"""The rules for hosts and addresses, as pure functions. Nothing here resolves or connects."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from boostyard_app.common.settings import Settings
from boostyard_app.webhooks import destinations
from boostyard_app.webhooks.destinations import DestinationError

PUBLIC = ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
INTERNAL = [
    *("127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "100.64.0.1", "255.255.255.255"),
    *("::1", "fd00::5", "fec0::1", "::ffff:100.64.0.1", "64:ff9b::7f00:1", "64:ff9b:1::a00:1"),
    *("2002:7f00:1::", "::7f00:1", "2001::7f00:1"),
]
NEVER = [
    *("169.254.1.1", "0.0.0.0", "224.0.0.1"),
    *("fe80::1", "::", "ff0e::1", "::ffff:169.254.1.1", "64:ff9b::a9fe:101"),
]
EVERY_HOST = Settings(webhook_hosts="*:*").webhook_hosts


def verdict(hosts, url, address=None):
    try:
        destination = destinations.check(url, Settings(webhook_hosts=hosts).webhook_hosts)
        if address:
            destination.check_address(ip_address(address))
    except DestinationError as error:
        return error.code
    return "allowed"


@pytest.mark.parametrize(
    ("hosts", "allowed", "refused"),
    [
        ("", [], ["https://a.test", "http://localhost"]),
        (
            " A.test , b.test:8080",
            ["https://a.test/x", "http://A.TEST.", "https://a.test:443", "https://b.test:8080"],
            ["https://a.test:80", "https://b.test", "https://x.a.test", "https://a.test@c.test"],
        ),
        (
            "*.a.test",
            ["https://x.a.test", "https://x.y.a.test"],
            ["https://a.test", "https://xa.test", "https://x.a.test.b.test", "http://x.a.test:81"],
        ),
        ("10.0.0.5:*", ["http://10.0.0.5:1", "https://10.0.0.5"], ["http://10.0.0.50"]),
        ("[FD00:0::5]:81", ["http://[fd00::0:5]:81"], ["http://[fd00::5]"]),
        ("xn--bcher-kva.test", ["https://bücher.test"], ["https://bucher.test"]),
        ("*", ["https://a.test", "https://8.8.8.8"], ["https://a.test:8443"]),
    ],
)
def test_an_entry_allows_only_its_hosts_and_ports(hosts, allowed, refused):
    expected = dict.fromkeys(allowed, "allowed") | dict.fromkeys(refused, "host_not_allowed")
    assert {url: verdict(hosts, url) for url in expected} == expected


@pytest.mark.parametrize(
    ("hosts", "allowed"),
    [
        ("*", PUBLIC),
        ("*.test", PUBLIC),
        ("a.test", PUBLIC + INTERNAL),
        ("*,a.test", PUBLIC + INTERNAL),
    ],
)
def test_only_a_listed_host_may_be_at_an_internal_address(hosts, allowed):
    addresses = PUBLIC + INTERNAL + NEVER
    passed = [each for each in addresses if verdict(hosts, "https://a.test", each) == "allowed"]
    assert passed == allowed


def test_an_address_in_the_url_is_checked_without_a_lookup():
    assert verdict("*", "http://10.0.0.5") == "address_not_allowed"
    assert verdict("*", "http://[::ffff:7f00:1]") == "address_not_allowed"


@pytest.mark.parametrize(
    "url",
    [
        *("a.test/x", "ftp://a.test", "https://", "https://a.test:0", "https://a.test:65536"),
        *("https://a b.test", "https://a..test", "https://a.test/\0", "https://a.test/\r\nX: y"),
        *(
            "https://a.test/#x",
            "https://[fe80::1%25eth0]",
            "https://a%2f.test",
            "https://me:pa/ss@a",
        ),
    ],
)
def test_a_malformed_url_is_refused(url):
    assert verdict("*:*", url) == "invalid_url"


@given(st.lists(st.sampled_from([*"@:/?[].%-é 1a", "xn--", "::1"])).map("".join))
def test_any_url_is_either_refused_or_can_be_shown(rest):
    try:
        destinations.check(f"https://{rest}", EVERY_HOST)
    except DestinationError as error:
        assert error.code in ("invalid_url", "address_not_allowed")
    else:
        assert destinations.redacted(f"https://{rest}").startswith("https://")


@pytest.mark.parametrize(
    "entry", ["https://a.test", "a.test/x", "10.0.0.0/8", "a*.test", "a.test:0", "::1", "[1]"]
)
def test_a_malformed_entry_is_refused_at_start_up(entry):
    with pytest.raises(ValidationError, match="webhook_hosts"):
        Settings(webhook_hosts=entry)
