"""What differs between libcurl's releases. `make test-libcurl` runs this on two more."""

import shutil
import subprocess
import sys
import time
from email.utils import formatdate

import pytest

from slingshot.errors import FabricError
from slingshot.fabric import Fabric
from slingshot.sim import Pki
from tests.support.core import config_for

# The body's page is unmapped after the POST, so that reading it again is a crash, not luck.
POST_THEN_GET = """
import mmap, sys
from slingshot._native import ffi, lib

lib.rest_init()
handle, reply = lib.rest_open(ffi.NULL, ffi.NULL, ffi.NULL, True), ffi.new("struct rest_reply *")

def request(method, body):
    url = sys.argv[1].encode()
    failure = lib.rest_request(handle, method, url, [ffi.NULL], body, 60000, 99, reply)
    assert (failure, reply.status) == (0, 200)

with mmap.mmap(-1, 2**24) as page:
    page.write(b"secret")
    with ffi.from_buffer(page) as body:
        request(b"POST", body)
request(b"GET", ffi.NULL)
"""

# Prints the outcome of one request for each CA file, or for the system's store if given "".
TRY_EACH_CA = """
import os, sys
from slingshot._native import ffi, lib

lib.rest_init()
url, cert, key, *cas = map(os.fsencode, sys.argv[1:])
for ca in cas:
    handle, reply = lib.rest_open(ca or ffi.NULL, cert, key, True), ffi.new("struct rest_reply *")
    failure = lib.rest_request(handle, b"GET", url, [ffi.NULL], ffi.NULL, 60000, 9999, reply)
    print(ffi.string(ffi.cast("enum rest_failure", failure)))
"""


def test_a_requests_body_is_not_read_after_it_has_returned(httpserver):
    httpserver.expect_ordered_request("/", "POST", data="secret").respond_with_data("")
    httpserver.expect_ordered_request("/", "GET", data="").respond_with_data("")
    subprocess.run([sys.executable, "-c", POST_THEN_GET, httpserver.url_for("/")], check=True)
    httpserver.check_assertions()


def test_the_systems_cas_are_not_trusted_beside_the_sites(make_sim, pki, tmp_path):
    store = tmp_path / "certs"
    store.mkdir()
    name = subprocess.check_output(["openssl", "x509", "-noout", "-hash", "-in", pki.ca], text=True)
    shutil.copy(pki.ca, store / f"{name.strip()}.0")
    shutil.copy(pki.ca, store / "ca-certificates.crt")

    # In a mount namespace of its own, the system's store holds the simulator's CA.
    mount = 'mount --bind "$0" /etc/ssl/certs && exec "$@"'
    inside = "unshare", "--mount", "sh", "-ec", mount, store, sys.executable, "-c", TRY_EACH_CA
    client = make_sim().settings()["fm_mtls_url"], pki.client_cert, pki.client_key
    cas = "", pki.ca, Pki(tmp_path / "other").ca
    outcomes = subprocess.check_output([*inside, *client, *cas], text=True).split()
    assert outcomes == ["REST_OK", "REST_OK", "REST_SERVER_CERT_UNTRUSTED"]


@pytest.fixture
def retry_after(httpserver, tmp_path, monkeypatch):
    """Reads replies over one libcurl handle."""
    # Or a slow reply would be asked for again, and each is given only once.
    monkeypatch.setattr("slingshot.fabric.connections._MIN_PATIENCE_SECONDS", 600)
    (tmp_path / "passwd").write_text("x")
    url = httpserver.url_for("/")
    fabric = Fabric(config_for(fm_url=url, fm_auth="BASIC", fm_authdir=tmp_path, fm_timeout=600))

    def read(headers):
        reply = httpserver.expect_oneshot_request("/fabric/collectives/jobs/")
        reply.respond_with_data("", 503, headers)
        with pytest.raises(FabricError, match="503") as caught:
            fabric.names()
        return caught.value.retry_after

    return read


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": " \t12 "}, 12),
        ({"Retry-After": "20300101"}, 300),
        ({"Retry-After": "19990101"}, 300),  # curl_getdate would take this for a date
        ({"Retry-After": "9" * 30}, 300),
        ({"Retry-After": "-5"}, 0),
        ({"Retry-After": ""}, 0),
        ({"Retry-After": "x" * 5000}, 0),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        ({"Retry-After-Ms": "7", "X-Retry-After": "7"}, 0),
    ],
    ids=lambda value: str(value)[:40],
)
def test_retry_after_is_read_alike_on_every_release(retry_after, headers, seconds):
    assert retry_after(headers) == seconds


def test_retry_after_may_be_a_date_and_holds_for_one_reply(retry_after):
    coarse_clock = 5  # CLOCK_REALTIME_COARSE, which C's time() reads. It lags by up to a tick
    date = int(time.clock_gettime(coarse_clock)) + 200
    seconds = retry_after({"Retry-After": formatdate(date, usegmt=True)})
    assert date - time.time() <= seconds <= 200
    assert retry_after({}) == 0
