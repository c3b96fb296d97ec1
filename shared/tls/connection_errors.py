"""Why a server cannot be reached."""

import socket
import ssl

from ..errors import InputError
from .names import Address


def why_unreached(error: Exception, address: Address) -> str:
    """What to add to a line about waiting: nothing, if it is just not up. Raises where waiting cannot help."""
    if isinstance(error, ssl.SSLCertVerificationError):
        raise InputError(
            f"The certificate of the server at {address} is refused: {error.verify_message.rstrip('.')}. Use the "
            "--certs of its federation, and a host that flkit certs was given."
        ) from None
    if isinstance(error, ConnectionError):
        return ""
    if isinstance(error, socket.gaierror | UnicodeError):
        return "that host name does not resolve, so check --server"
    if isinstance(error, ssl.SSLError):
        return "what answers there does not speak TLS, so check the port in --server"
    return f"{getattr(error, 'strerror', None) or 'nothing answers in TLS'}, so check --server and the firewall"
