"""`flkit certs`: a federation's own certificate authority. It never replaces a key."""

import hashlib
import ipaddress
import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ..errors import InputError
from ..storage.run_folder import RunFolder
from .credentials import CERTIFICATE, KEY, REQUEST, ROOT, distrust, name_of, read, read_key
from .names import AUTHORITY, SERVER, checked_name

_ROOT_DAYS = 3650
_DAYS = 730


def issue(folder: Path, hosts: list[str], parties: list[str], requests: list[Path]) -> list[str]:
    """Write what is missing or has expired, and say what that was."""
    places = [_place(host) for host in hosts]
    signed = [_requested(folder, path) for path in requests]
    if not (folder / AUTHORITY / KEY).exists():
        if any(folder.glob(f"*/{ROOT}")):
            raise InputError(f"{folder} has certificates, but no {AUTHORITY}/{KEY} to sign more. Restore that folder.")
        if not hosts:
            raise InputError(f"{folder} has no authority yet. Pass --host, the name by which parties reach the server.")
    with RunFolder(folder).locked():
        said = _vouch_for_all(folder, places, parties, signed)
    return [*said, f"Give each folder to its holder alone, and keep {folder / AUTHORITY} to yourself."]


def _vouch_for_all(
    folder: Path,
    places: list[x509.GeneralName],
    parties: list[str],
    signed: list[tuple[str, ec.EllipticCurvePublicKey]],
) -> list[str]:
    authority = _Authority(folder)
    said = []
    for name in [*[SERVER] * bool(places), *parties]:
        if (folder / name / CERTIFICATE).exists() and not (folder / name / KEY).exists():
            said.append(f"{folder / name} has a certificate and keeps its key elsewhere, so it is left as it is.")
        else:
            said.append(authority.vouch(name, _key(folder / name).public_key(), places if name == SERVER else []))
    for name, key in signed:
        said.append(f"{authority.vouch(name, key, [])} Check with {name} that its key is {_fingerprint(key)}.")
    return said


def request(folder: Path, name: str) -> list[str]:
    key = _key(folder / name)
    asked = x509.CertificateSigningRequestBuilder().subject_name(_subject(name)).sign(key, SHA256())
    RunFolder(folder / name).write(REQUEST, asked.public_bytes(Encoding.PEM))
    return [
        f"Send {folder / name / REQUEST} to the authority, and tell it by another way that your key is "
        f"{_fingerprint(key.public_key())}.",
        f"Put the {CERTIFICATE} and {ROOT} that it returns beside your {KEY}, which stays here.",
    ]


class _Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = _key(folder / AUTHORITY)
        self._name = _subject(f"flkit authority {_fingerprint(self._key.public_key())}")
        if not (folder / AUTHORITY / ROOT).exists():
            draft = self._draft(self._name, self._key.public_key(), _ROOT_DAYS, signs=True)
            RunFolder(folder / AUTHORITY).write(ROOT, draft.sign(self._key, SHA256()).public_bytes(Encoding.PEM))
        self._root = read(folder / AUTHORITY / ROOT, x509.load_pem_x509_certificate)

    def vouch(self, name: str, key: ec.EllipticCurvePublicKey, places: list[x509.GeneralName]) -> str:
        """Only the server's certificate can serve, so that no party can pose as it."""
        own = RunFolder(self._folder / name)
        use = ExtendedKeyUsageOID.SERVER_AUTH if places else ExtendedKeyUsageOID.CLIENT_AUTH
        draft = self._draft(_subject(name), key, _DAYS, signs=False).add_extension(x509.ExtendedKeyUsage([use]), False)
        draft = draft.add_extension(x509.SubjectAlternativeName(places), False) if places else draft
        new = draft.sign(self._key, SHA256())
        own.write(ROOT, self._root.public_bytes(Encoding.PEM))
        if own.has(CERTIFICATE):
            old = read(own.path / CERTIFICATE, x509.load_pem_x509_certificate)
            if list(old.extensions) == list(new.extensions) and not distrust(old, self._root):
                return f"{own.path} is valid until {old.not_valid_after_utc:%Y-%m-%d}, and is left as it is."
        own.write(CERTIFICATE, new.public_bytes(Encoding.PEM))
        return f"Wrote {own.path}, valid until {new.not_valid_after_utc:%Y-%m-%d}."

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePublicKey, days: int, *, signs: bool
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        first = now - timedelta(days=1)
        last = now + timedelta(days=days)  # Clocks differ.
        return (
            x509.CertificateBuilder(self._name, subject, key, x509.random_serial_number(), first, last)
            .add_extension(x509.BasicConstraints(signs, 0 if signs else None), True)
            .add_extension(x509.KeyUsage(not signs, False, False, False, False, signs, signs, False, False), True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )


def _requested(folder: Path, path: Path) -> tuple[str, ec.EllipticCurvePublicKey]:
    """Only the name and the key are taken from a request."""
    asked = read(path, x509.load_pem_x509_csr)
    name = checked_name(name_of(asked))
    key = asked.public_key()
    if not asked.is_signature_valid or not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(f"{path} is not signed by an elliptic-curve key. Ask for one from flkit certs --request.")
    held = folder / name / CERTIFICATE
    if held.exists() and read(held, x509.load_pem_x509_certificate).public_key() != key:
        raise InputError(
            f'{path} asks for "{name}", which another key holds. That cannot be revoked, so choose another name.'
        )
    return name, key


def _key(folder: Path) -> ec.EllipticCurvePrivateKey:
    if not (folder / KEY).exists():
        key = ec.generate_private_key(ec.SECP256R1())
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with open(folder / KEY, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        except OSError as error:
            if not isinstance(error, FileExistsError):
                with suppress(OSError):  # Half a key would stand in the way for ever.
                    (folder / KEY).unlink()
            raise InputError(f"Cannot write {folder / KEY}: {error.strerror}. Choose another folder.") from None
    return read_key(folder / KEY)


def _place(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not host.isascii() or not host.replace(".", "").replace("-", "").replace("_", "").isalnum():
            raise InputError(f'--host takes a name or an IP address, with no port, not "{host}".') from None
        return x509.DNSName(host.lower())


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return digest[:12].hex("-", 2)
