"""No secret goes to an http:// URL of another host, unless the site allows it."""

from types import SimpleNamespace

import pytest

from slingshot.concurrency.runtime import SYSTEM
from slingshot.config import load_config
from slingshot.errors import FabricError
from slingshot.fabric.auth import make_auth
from slingshot.native.rest import Response
from tests.support.cli import run_main
from tests.support.core import config_for
from tests.support.daemon import write_config

PLACES = ["fm_url", "endpoint", "slurmrestd_url"]


@pytest.fixture
def authdir(tmp_path):
    for name in "client-id", "client-secret", "jwt":
        (tmp_path / name).write_text("x")
    return tmp_path


@pytest.fixture
def check(authdir, capsys):
    """Runs `config check`, which calls nobody."""

    def run(place, url, **more):
        urls = dict.fromkeys(PLACES, "https://fm.example") | {place: url}
        (authdir / "endpoint").write_text(urls.pop("endpoint") + "\n")
        files = {"fm_authdir": authdir, "slurmrestd_token_file": authdir / "jwt"}
        file = write_config(authdir / "slingshot.conf", urls | files | more)
        return run_main(capsys, "config", "check", file)

    return run


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "url",
    [
        "http://fm.example/api",
        "HTTP://192.0.2.1:80",
        "http://[2001:db8::1]",
        "http://localhost.example",
        "http://127.0.0.1.example",
        "http://127.0.0.256",
    ],
)
def test_another_host_needs_the_key(check, place, url):
    status, _, message = check(place, url)
    assert status == 78
    assert f"{place}: an http:// URL" in message
    assert "fm_allow_http=yes" in message
    assert check(place, url, fm_allow_http="yes")[0] == 0


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost:80/a", "127.0.0.1/", "127.8.9.250", "[::1]:9"]
)
def test_loopback_needs_no_key(check, place, host):
    assert check(place, f"http://{host}")[0] == 0


def test_a_loopback_user_name_is_not_the_host(check):
    assert check("endpoint", "http://localhost:80@fm.example/")[0] == 78


def test_the_tasks_url_counts_although_we_use_another(check, pki):
    pair = {"fm_mtls_cert": pki.client_cert, "fm_mtls_key": pki.client_key}
    status, _, message = check("fm_url", "http://fm", fm_mtls_url="https://fm", **pair)
    assert (status, "fm_url: an http:// URL" in message) == (78, True)


def test_an_endpoint_that_changes_later_is_refused_at_the_login(authdir):
    sent = []

    def request(kind, method, url, *_):
        sent.append(url)
        return Response(200, b'{"access_token": "t"}')

    def auth(**more):
        config = config_for(fm_url="https://fm.example", fm_authdir=authdir, **more)
        return make_auth(config, SimpleNamespace(request=request), SYSTEM)

    strict, lenient = auth(), auth(fm_allow_http="yes")
    (authdir / "endpoint").write_text("http://sso.example/token")
    with pytest.raises(FabricError, match="fm_allow_http=yes"):
        strict.header()
    assert sent == []
    assert (lenient.header(), sent) == ("Bearer t", ["http://sso.example/token"])


def test_import_keeps_a_stock_http_url_working_and_says_so(tmp_path, capsys):
    (tmp_path / "slurm.conf").write_text("SwitchParameters=fm_url=http://fm.example\n")
    words = "config", "import", tmp_path / "slurm.conf", "--output", tmp_path / "out.conf"
    status, *texts = run_main(capsys, *words)
    assert (status, load_config(tmp_path / "out.conf").fm_allow_http) == (0, True)
    assert "in the clear" in "".join(texts)
