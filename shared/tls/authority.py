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
from .credentials import (
    CERTIFICATE,
    KEY,
    REQUEST,
    ROOT,
    certificate_problem,
    name_of,
    read_certificate,
    read_key,
    read_pem,
)
from .names import AUTHORITY, SERVER, checked_name

_ROOT_DAYS = 3650
_DAYS = 730


def issue(folder: Path, hosts: list[str], parties: list[str], requests: list[Path]) -> list[str]:
    """Write the keys and certificates that are missing or have expired.

    Args:
        folder: Holds a folder for the authority, for the server and for each party.
        hosts: The server's names and addresses. With none, its certificate is left alone.
        parties: The names that get a key and a certificate.
        requests: The signing requests of parties that keep their keys to themselves.

    Returns:
        Lines that tell the user what was done.
    """
    host_names = [_host_name(host) for host in hosts]
    requested_keys = [_read_request(folder, path) for path in requests]
    if not (folder / AUTHORITY / KEY).exists():
        if any(folder.glob(f"*/{ROOT}")):
            raise InputError(f"{folder} has certificates, but no {AUTHORITY}/{KEY} to sign more. Restore that folder.")
        if not hosts:
            raise InputError(f"{folder} has no authority yet. Pass --host, the name by which parties reach the server.")
    lines = []
    with RunFolder(folder).locked():
        authority = _Authority(folder)
        if host_names:
            lines.append(authority.issue_with_key(SERVER, host_names))
        for name in parties:
            lines.append(authority.issue_with_key(name, []))
        for name, key in requested_keys:
            outcome = authority.certify(name, key, [])
            lines.append(f"{outcome} Check with {name} that its key is {_fingerprint(key)}.")
    return [*lines, f"Give each folder to its holder alone, and keep {folder / AUTHORITY} to yourself."]


def request(folder: Path, name: str) -> list[str]:
    """Write a party's own key and a request to sign it, and return lines that say what to do next."""
    key = _load_or_create_key(folder / name)
    signing_request = x509.CertificateSigningRequestBuilder().subject_name(_subject(name)).sign(key, SHA256())
    RunFolder(folder / name).write(REQUEST, signing_request.public_bytes(Encoding.PEM))
    return [
        f"Send {folder / name / REQUEST} to the authority, and tell it by another way that your key is "
        f"{_fingerprint(key.public_key())}.",
        f"Put the {CERTIFICATE} and {ROOT} that it returns beside your {KEY}, which stays here.",
    ]


class _Authority:
    """The key and the self-signed certificate that sign all others. Both are created on first use."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = _load_or_create_key(folder / AUTHORITY)
        self._name = _subject(f"flkit authority {_fingerprint(self._key.public_key())}")
        if not (folder / AUTHORITY / ROOT).exists():
            builder = self._builder(self._name, self._key.public_key(), _ROOT_DAYS, is_authority=True)
            RunFolder(folder / AUTHORITY).write(ROOT, builder.sign(self._key, SHA256()).public_bytes(Encoding.PEM))
        self._root = read_certificate(folder / AUTHORITY / ROOT)

    def issue_with_key(self, name: str, hosts: list[x509.GeneralName]) -> str:
        """Certify the key in `name`'s folder, which is created if need be, and say what was done."""
        folder = self._folder / name
        if (folder / CERTIFICATE).exists() and not (folder / KEY).exists():
            return f"{folder} has a certificate and keeps its key elsewhere, so it is left as it is."
        return self.certify(name, _load_or_create_key(folder).public_key(), hosts)

    def certify(self, name: str, key: ec.EllipticCurvePublicKey, hosts: list[x509.GeneralName]) -> str:
        """Write a certificate for a key, unless an equal one is still valid, and say what was done."""
        # Only the server's certificate can serve, so that no party can pose as the server.
        usage = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = self._builder(_subject(name), key, _DAYS, is_authority=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([usage]), critical=False)
        if hosts:
            builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        new = builder.sign(self._key, SHA256())

        folder = RunFolder(self._folder / name)
        folder.write(ROOT, self._root.public_bytes(Encoding.PEM))
        if folder.has(CERTIFICATE):
            old = read_certificate(folder.path / CERTIFICATE)
            if list(old.extensions) == list(new.extensions) and not certificate_problem(old, self._root):
                return f"{folder.path} is valid until {old.not_valid_after_utc:%Y-%m-%d}, and is left as it is."
        folder.write(CERTIFICATE, new.public_bytes(Encoding.PEM))
        return f"Wrote {folder.path}, valid until {new.not_valid_after_utc:%Y-%m-%d}."

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePublicKey, days: int, *, is_authority: bool
    ) -> x509.CertificateBuilder:
        """Begin a certificate with what the authority's, the server's and a party's have in common."""
        now = datetime.now(UTC)
        # Another machine's clock may be behind this one.
        first_day = now - timedelta(days=1)
        last_day = now + timedelta(days=days)
        constraints = x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None)
        usage = x509.KeyUsage(
            digital_signature=not is_authority,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=is_authority,
            crl_sign=is_authority,
            encipher_only=False,
            decipher_only=False,
        )
        return (
            x509.CertificateBuilder(self._name, subject, key, x509.random_serial_number(), first_day, last_day)
            .add_extension(constraints, critical=True)
            .add_extension(usage, critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )


def _read_request(folder: Path, path: Path) -> tuple[str, ec.EllipticCurvePublicKey]:
    """Return the name and the key in a signing request. Whatever else it asks for is ignored."""
    signing_request = read_pem(path, x509.load_pem_x509_csr)
    name = checked_name(name_of(signing_request))
    key = signing_request.public_key()
    if not signing_request.is_signature_valid or not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(f"{path} is not signed by an elliptic-curve key. Ask for one from flkit certs --request.")
    existing = folder / name / CERTIFICATE
    if existing.exists() and read_certificate(existing).public_key() != key:
        raise InputError(
            f'{path} asks for "{name}", which another key holds. That cannot be revoked, so choose another name.'
        )
    return name, key


def _load_or_create_key(folder: Path) -> ec.EllipticCurvePrivateKey:
    """Return the key in a folder. A new one is readable by its owner alone."""
    if not (folder / KEY).exists():
        key = ec.generate_private_key(ec.SECP256R1())
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with open(folder / KEY, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        except OSError as error:
            # Keys are never replaced, so one that is half written must not stay.
            if not isinstance(error, FileExistsError):
                with suppress(OSError):
                    (folder / KEY).unlink()
            raise InputError(f"Cannot write {folder / KEY}: {error.strerror}. Choose another folder.") from None
    return read_key(folder / KEY)


def _host_name(host: str) -> x509.GeneralName:
    """Turn a value of --host into the IP address or the DNS name that a certificate lists."""
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if not host.isascii() or not host.replace(".", "").replace("-", "").replace("_", "").isalnum():
            raise InputError(f'--host takes a name or an IP address, with no port, not "{host}".') from None
        return x509.DNSName(host.lower())


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    """Return a digest of a key that is short enough to read aloud."""
    digest = hashlib.sha256(key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)).digest()
    return digest[:12].hex("-", 2)
