"""The credentials of a server or a party: its key, its certificate, and the authority's certificate."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import NameOID

from ..errors import InputError, printable

KEY = "key.pem"
CERTIFICATE = "cert.pem"
ROOT = "ca.pem"
REQUEST = "request.pem"


@dataclass(frozen=True)
class Credentials:
    """A key, its certificate and the authority's (`root`), which `folder` holds as PEM files."""

    folder: Path
    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate
    root: x509.Certificate

    @classmethod
    def load(cls, folder: Path, name: str) -> "Credentials":
        """Read and check the credentials of `name`, from its own folder or from the one above it."""
        if (folder / name).is_dir():
            folder = folder / name
        folder = folder.absolute()
        certificate = read_certificate(folder / CERTIFICATE)
        root = read_certificate(folder / ROOT)
        key = read_key(folder / KEY)
        if name_of(certificate) != name:
            holder = printable(name_of(certificate))
            raise InputError(f'The certificate in {folder} is for "{holder}", not "{name}". Pass the right --certs.')
        if key.public_key() != certificate.public_key():
            raise InputError(f"In {folder}, {KEY} does not belong to {CERTIFICATE}. Copy the whole folder again.")
        credentials = cls(folder, key, certificate, root)
        credentials.require_valid()
        return credentials

    @property
    def name(self) -> str:
        return name_of(self.certificate)

    def require_valid(self) -> None:
        """Raise if the certificate is not the authority's, or is not valid now."""
        if problem := certificate_problem(self.certificate, self.root):
            raise InputError(f"The certificate in {self.folder} {problem}. Have flkit certs issue another.")

    def pem(self, file: str) -> bytes:
        """Return the content of `KEY`, `CERTIFICATE` or `ROOT`."""
        return read_pem(self.folder / file, bytes)

    def server_context(self) -> ssl.SSLContext:
        """Return TLS settings that admit only clients with a certificate of this authority, and its key."""
        return self._mutual_context(ssl.PROTOCOL_TLS_SERVER)

    def client_context(self) -> ssl.SSLContext:
        """Return TLS settings that trust only a server of this authority, under the host name that was asked for."""
        return self._mutual_context(ssl.PROTOCOL_TLS_CLIENT)

    def _mutual_context(self, side: int) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        # Earlier versions show the client's certificate, and so its name, to the network.
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.root.public_bytes(Encoding.DER))
        context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY)
        return context


def name_of(holder: x509.Certificate | x509.CertificateSigningRequest) -> str:
    """Return the name of the server or party that a certificate or a request is for."""
    return "".join(str(part.value) for part in holder.subject.get_attributes_for_oid(NameOID.COMMON_NAME))


def certificate_problem(certificate: x509.Certificate, root: x509.Certificate) -> str | None:
    """Say what is wrong with a certificate, in words that follow "The certificate", or return None."""
    try:
        certificate.verify_directly_issued_by(root)
    except (ValueError, TypeError, InvalidSignature):
        return "is not from this federation's authority"
    first = certificate.not_valid_before_utc
    last = certificate.not_valid_after_utc
    if not first <= datetime.now(UTC) <= last:
        return f"is valid only from {first:%Y-%m-%d} to {last:%Y-%m-%d}"
    return None


def read_certificate(path: Path) -> x509.Certificate:
    return read_pem(path, x509.load_pem_x509_certificate)


def read_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = read_pem(path, lambda pem: load_pem_private_key(pem, None))
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path} is not an elliptic-curve key. Make one with flkit certs.")
    return key


def read_pem[Parsed](path: Path, parse: Callable[[bytes], Parsed]) -> Parsed:
    """Parse a PEM file, with a clear error if it is missing or damaged."""
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. flkit certs writes it.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise InputError(f"{path} is damaged, or not what flkit certs wrote there. Copy it again.") from None
