"""A site's knock at the server, which tells a server that is not up yet from one that will never let it in."""

import ssl
from collections.abc import Callable
from http.client import HTTPException, HTTPSConnection

from ...shared.errors import InputError, printable
from ...shared.tls.connection_errors import why_unreached
from ...shared.tls.credentials import CERTIFICATE, ROOT, Credentials
from ...shared.tls.names import Address

ADMIT = "/flkit/admit"
_PATIENCE = 20


def knock(address: Address, credentials: Credentials, waiting: Callable[[str], object] = str) -> str | None:
    """The site's node ID, which is new whenever the server is; or None, and then `waiting` is told why."""
    trust = ssl.create_default_context(cadata=credentials.pem(ROOT).decode())
    connection = HTTPSConnection(*address, timeout=_PATIENCE, context=trust)
    try:
        connection.request("POST", ADMIT, credentials.pem(CERTIFICATE))
        response = connection.getresponse()
        text = printable(response.read(1000).decode(errors="replace"))
    except (OSError, UnicodeError, HTTPException) as error:
        waiting(why_unreached(error, address))
        return None
    finally:
        connection.close()
    if response.status == 403:
        raise InputError(f"The server at {address} refuses the certificate in {credentials.folder}, which {text}.")
    if response.status != 200:
        raise InputError(f"{address} is not a server of flkit horizontal serve. Check --server.")
    return text
