import pytest

from ctxfold.loopback import Guard

GUARD = Guard(4000, "s3cret")


@pytest.mark.parametrize("host", ["127.0.0.1:4000", "localhost:4000"])
def test_the_secret_and_our_own_host_admit_a_request(host):
    assert GUARD.admit("/s3cret/a/b?c=1", host, None) == "/a/b?c=1"
    assert GUARD.admit("/s3cret", host, f"http://{host}") == ""


@pytest.mark.parametrize(
    "target", ["/", "/a/s3cret", "/s3cre/a", "/s3crets/a", "/s3creté", "/é3cret"]
)
def test_a_path_without_the_secret_is_refused(target):
    assert GUARD.admit(target, "127.0.0.1:4000", None) is None


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        (None, None),
        ("rebound.example:4000", None),
        ("127.0.0.1:4001", None),
        ("127.0.0.1:4000", "http://127.0.0.1:4001"),
        ("127.0.0.1:4000", "null"),
    ],
)
def test_a_foreign_host_or_origin_is_refused(host, origin):
    assert GUARD.admit("/s3cret/", host, origin) is None


def test_each_guard_has_a_secret_of_its_own_and_does_not_print_it():
    one, other = Guard(4000), Guard(4000)

    assert one.secret != other.secret
    assert one.secret not in repr(one)
