import shutil
import ssl
from contextlib import suppress
from pathlib import Path

import pytest

from flkit.shared.errors import InputError
from flkit.shared.tls import authority
from flkit.shared.tls.credentials import Credentials
from flkit.shared.tls.names import Address, distinct

DIR = Path("certs")


def files():
    return {path: path.read_bytes() for path in DIR.glob("*/*")}


def shake(server, client, host="localhost"):
    """A mutual TLS handshake in memory. Returns the name that the server sees."""
    ends = []
    pipes = (ssl.MemoryBIO(), ssl.MemoryBIO())
    for folder, protocol, way in ((server, ssl.PROTOCOL_TLS_SERVER, 1), (client, ssl.PROTOCOL_TLS_CLIENT, -1)):
        context = ssl.SSLContext(protocol)
        context.verify_mode = ssl.CERT_REQUIRED
        context.verify_flags = ssl.VERIFY_X509_STRICT
        context.load_cert_chain(f"{folder}/cert.pem", f"{folder}/key.pem")
        context.load_verify_locations(f"{folder}/ca.pem")
        ends.append(context.wrap_bio(*pipes[::way], way == 1, None if way == 1 else host))
    for end in ends * 4:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return ends[0].getpeercert()["subject"][0][0][1]


def test_parties_reach_the_server_under_its_names_alone_and_cannot_pose_as_it():
    authority.issue(DIR, ["localhost", "127.0.0.1"], ["a", "b"], [])
    assert [shake("certs/server", "certs/a", host) for host in ("localhost", "127.0.0.1")] == ["a", "a"]
    assert {path.stat().st_mode & 0o777 for path in DIR.glob("*/key.pem")} == {0o600}
    with pytest.raises(ssl.SSLError, match="mismatch"):
        shake("certs/server", "certs/a", "elsewhere")
    with pytest.raises(ssl.SSLError, match="purpose"):
        shake("certs/b", "certs/a")


def test_running_again_adds_parties_and_hosts_and_replaces_no_key():
    authority.issue(DIR, ["localhost"], ["a"], [])
    before = files()
    authority.issue(DIR, ["localhost"], ["a", "b"], [])
    assert before.items() < files().items()
    authority.issue(DIR, ["other"], [], [])
    assert [str(path) for path in before if before[path] != files()[path]] == ["certs/server/cert.pem"]
    assert shake("certs/server", "certs/b", "other") == "b"


def test_a_party_can_keep_its_key_to_itself():
    authority.issue(DIR, ["localhost"], ["a"], [])
    told = authority.request(Path("mine"), "lab")[0]
    assert told.split()[-1] in authority.issue(DIR, [], [], [Path("mine/lab/request.pem")])[0]
    assert not (DIR / "lab/key.pem").exists()
    shutil.copytree(DIR / "lab", "mine/lab", dirs_exist_ok=True)
    assert shake("certs/server", Credentials.load(Path("mine"), "lab").folder) == "lab"
    authority.request(Path("mine"), "a")
    with pytest.raises(InputError, match="another key holds"):
        authority.issue(DIR, [], [], [Path("mine/a/request.pem")])


def test_an_expired_certificate_is_refused_and_then_renewed(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(authority, "_DAYS", -0.5)
        authority.issue(DIR, ["localhost"], ["a"], [])
    with pytest.raises(InputError, match="is valid only from"):
        Credentials.load(DIR, "a")
    authority.issue(DIR, ["localhost"], ["a"], [])
    assert shake("certs/server", "certs/a") == "a"


@pytest.mark.parametrize(
    ("file", "source", "message"),
    [
        ("cert.pem", "certs/b", 'is for "b", not "a"'),
        ("key.pem", "certs/b", "does not belong"),
        ("ca.pem", "other/a", "not from this federation"),
    ],
)
def test_a_mixed_up_folder_is_named(file, source, message):
    authority.issue(DIR, ["localhost"], ["a", "b"], [])
    authority.issue(Path("other"), ["localhost"], ["a"], [])
    shutil.copy(f"{source}/{file}", DIR / "a")
    with pytest.raises(InputError, match=message):
        Credentials.load(DIR / "a", "a")


@pytest.mark.parametrize("names", [["../a"], ["Server"], ["a", "A"], ["a b"]])
def test_a_name_must_be_fit_for_a_folder_of_its_own(names):
    with pytest.raises(InputError, match=names[0]):
        distinct(names)


def test_addresses():
    assert [Address.parse(text) for text in ("a.org:1", "[::1]:443")] == [("a.org", 1), ("::1", 443)]
    with pytest.raises(InputError, match="not HOST:PORT"):
        Address.parse("https://a.org")
