"""The guard on where a webhook may go. Every name and address here meets only the stub network."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from signaldb_core.models.webhooks import NewWebhook
from signaldb_server.settings import Settings
from signaldb_writer.webhooks.addresses import AllowedHost, is_public
from signaldb_writer.webhooks.exchange import AddressRefused, NoAnswer, Poster
from support.webhooks import PUBLIC

CLOSED = """
127.0.0.1 127.255.0.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.7 100.64.0.1 192.0.0.8
192.0.2.1 192.88.99.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%1 fec0::1 fd00::1
ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 ::ffff:0:a00:1 64:ff9b::a00:1 64:ff9b::7f00:1
64:ff9b:1::1 2002:a00:1:: 2002:7f00:1:: 2001::1 2001:db8::1 100::1
""".split()  # noqa: SIM905


def post(stub, url, *allowed):
    return Poster([AllowedHost.parse(each) for each in allowed], network=stub.network).post(url, {}, b"{}")


@pytest.mark.parametrize("address", CLOSED)
def test_an_address_that_is_not_public_is_refused_without_a_connection(stub, address):
    stub.names = {"alone.test": [address], "among.test": [PUBLIC, address]}
    for host in ("alone.test", "among.test", f"[{address}]" if ":" in address else address):
        with pytest.raises(AddressRefused, match="allowed_hosts") as refusal:
            post(stub, f"http://{host}/")
        assert address not in str(refusal.value)
    assert stub.connections == []


@pytest.mark.parametrize("address", [PUBLIC, f"::ffff:{PUBLIC}", f"64:ff9b::{PUBLIC}", "2606:2800:220:1::1"])
def test_a_public_address_is_let_through(address):
    assert is_public(ip_address(address))


@given(st.integers(0, 2**32 - 1))
def test_wrapping_an_address_in_ipv6_never_opens_it(number):
    for prefix in ("::ffff:0:0", "64:ff9b::"):
        assert is_public(IPv6Address(prefix) + number) == is_public(IPv4Address(number))
    assert not is_public(IPv6Address("2002::") + (number << 80)) and not is_public(IPv6Address(number))


@pytest.mark.parametrize(
    "host", ["2130706433", "0x7f000001", "0177.0.0.1", "127.1", "0x7f.1", "127.0.0.1.", "0"]
)
def test_an_odd_spelling_of_an_address_is_refused_when_given_and_when_sent_to(stub, host):
    with pytest.raises(ValidationError, match="write it like"):
        NewWebhook(name="a", url=f"http://{host}/")
    stub.names[host] = ["127.0.0.1"]  # As the C library reads it.
    with pytest.raises(AddressRefused):
        post(stub, f"http://{host}/")
    assert stub.connections == []


@pytest.mark.parametrize(
    "url",
    [
        *("", "a.test/hush", "ftp://a.test/hush", "file:///hush", "http:///hush", "http://a..test/hush"),
        *("http://u:hush@a.test/", "http://a.test\\@b.test/hush", "http://a.test/hush\r\nX: y"),
        *("http://a.test:0/hush", "http://a.test:hush/", "http://ä.test/hush", "http://a.test/#hush"),
        *("http://[fe80::1%25eth0]/hush", "http://[hush/", "http://a.test/hush" + "x" * 2048),
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(ValidationError) as refusal:
        NewWebhook(name="a", url=url)
    assert "hush" not in refusal.value.errors()[0]["msg"]


def test_the_address_that_was_checked_is_the_one_connected_to_and_each_delivery_checks_again(stub, receiver):
    url, answers = stub.serve(receiver), iter([[PUBLIC], ["10.0.0.1"]])
    [name] = stub.names
    stub.names[name] = lambda: next(answers)
    poster = Poster(network=stub.network)
    assert poster.post(url, {}, b"{}").status == 204
    assert (stub.lookups, receiver.requests[0].headers["Host"]) == ([name], f"{name}:{receiver.port}")
    with pytest.raises(AddressRefused):
        poster.post(url, {}, b"{}")
    assert stub.connections == [(PUBLIC, receiver.port)]


@pytest.mark.parametrize(
    ("allowed", "is_tried"),
    [
        *((each, True) for each in ("A.corp.test", "a.corp.test.:8080", "*.corp.test", "10.1.0.0/16")),
        *((each, True) for each in ("10.1.2.3", "10.1.2.3:8080", "10.0.0.0/8:8080")),
        *((each, False) for each in ("corp.test", "*.a.corp.test", "*.orp.test", "a.corp.test:80")),
        *((each, False) for each in ("10.2.0.0/16", "10.1.2.3:80", "::/0", "[fd00::1]:8080")),
    ],
)
def test_the_operator_allows_just_what_is_named(stub, allowed, is_tried):
    stub.names["a.corp.test"] = ["10.1.2.3"]
    with suppress(NoAnswer):
        post(stub, "http://a.corp.test:8080/", allowed)
    assert stub.connections == [("10.1.2.3", 8080)] * is_tried


@pytest.mark.parametrize(
    "entry", ["*", "http://a.test", "a.test:0", "a.test:99999", "10.1.2.3/8", "127.1", "a b"]
)
def test_a_wrong_entry_stops_the_start(entry):
    with pytest.raises(ValidationError, match="write each like"):
        Settings(webhooks={"allowed_hosts": f"a.test,{entry}"})
