"""Why a server cannot be reached."""

import socket
import ssl

from ..errors import InputError
from .names import Address


def why_unreached(error: Exception, address: Address) -> str:
    """Return a hint on why connecting failed, or "" if the server may just not be up yet.

    Raises:
        InputError: The server's certificate is wrong, so waiting cannot help.
    """
    if isinstance(error, ssl.SSLCertVerificationError):
        raise InputError(
            f"The certificate of the server at {address} is refused: {error.verify_message.rstrip('.')}. Use the "
            "--certs of its federation, and a host that flkit certs was given."
        ) from None
    if isinstance(error, ConnectionError | ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return ""
    if isinstance(error, socket.gaierror | UnicodeError):
        return "that host name does not resolve, so check --server"
    if isinstance(error, ssl.SSLError):
        return "what answers there does not speak TLS, so check the port in --server"
    reason = getattr(error, "strerror", None) or "nothing answers in TLS"
    return f"{reason}, so check --server and the firewall"
