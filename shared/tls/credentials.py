"""A role's folder of credentials: its key, its certificate, and the authority's."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import NameOID

from ..errors import InputError

KEY = "key.pem"
CERTIFICATE = "cert.pem"
ROOT = "ca.pem"
REQUEST = "request.pem"
Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class Credentials:
    """`folder` has the three as PEM files."""

    folder: Path
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate
    root: x509.Certificate

    @classmethod
    def load(cls, folder: Path, name: str) -> "Credentials":
        """From the role's own folder, or from the one that `flkit certs` wrote."""
        folder = (folder / name if (folder / name).is_dir() else folder).absolute()
        certificate, root = (read(folder / file, x509.load_pem_x509_certificate) for file in (CERTIFICATE, ROOT))
        key = read_key(folder / KEY)
        if (holder := name_of(certificate)) != name:
            raise InputError(f'The certificate in {folder} is for "{holder}", not "{name}". Pass the right --certs.')
        if key.public_key() != certificate.public_key():
            raise InputError(f"In {folder}, {KEY} does not belong to {CERTIFICATE}. Copy the whole folder again.")
        if flaw := distrust(certificate, root):
            raise InputError(f"The certificate in {folder} {flaw}. Have flkit certs issue another.")
        return cls(folder, key, certificate, root)

    def pem(self, file: str) -> bytes:
        return read(self.folder / file, bytes)


def name_of(holder: x509.Certificate | x509.CertificateSigningRequest) -> str:
    return "".join(str(part.value) for part in holder.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


def distrust(certificate: x509.Certificate, root: x509.Certificate) -> str | None:
    """What is wrong with the certificate, if anything."""
    try:
        certificate.verify_directly_issued_by(root)
    except (ValueError, TypeError, InvalidSignature):
        return "is not from this federation's authority"
    first = certificate.not_valid_before_utc
    last = certificate.not_valid_after_utc
    return None if first <= datetime.now(UTC) <= last else f"is valid only from {first:%Y-%m-%d} to {last:%Y-%m-%d}"


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = read(path, lambda pem: load_pem_private_key(pem, None))
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path} is not an elliptic-curve key. Make one with flkit certs.")
    return key


def read(path: Path, parse: Callable[[bytes], Parsed]) -> Parsed:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. flkit certs writes it.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InputError(f"{path} is damaged, or not what flkit certs wrote there. Copy it again.") from None
