"""A site's knock at the server, which tells a server that is not up yet from one that will never let it in."""

import ssl
from http.client import HTTPException, HTTPSConnection

from ...shared.errors import InputError, printable
from ...shared.network.credentials import CERTIFICATE, ROOT, Credentials
from ...shared.network.names import Address

ADMIT = "/flkit/admit"
_PATIENCE = 20


def knock(address: Address, credentials: Credentials) -> str | None:
    """The site's node ID, which is new whenever the server is; or None if the server cannot be reached."""
    trust = ssl.create_default_context(cadata=credentials.pem(ROOT).decode())
    connection = HTTPSConnection(*address, timeout=_PATIENCE, context=trust)
    try:
        connection.request("POST", ADMIT, credentials.pem(CERTIFICATE))
        response = connection.getresponse()
        text = printable(response.read(1000).decode(errors="replace"))
    except ssl.SSLCertVerificationError as error:
        raise InputError(
            f"The certificate of the server at {address} is refused: {error.verify_message.rstrip('.')}. Use the "
            "--certs of its federation, and a host that flkit certs was given."
        ) from None
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()
    if response.status == 403:
        raise InputError(f"The server at {address} refuses the certificate in {credentials.folder}, which {text}.")
    if response.status != 200:
        raise InputError(f"{address} is not a server of flkit horizontal serve. Check --server.")
    return text
