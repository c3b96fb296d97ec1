"""`flkit certs`."""

from pathlib import Path
from typing import Annotated

import typer

from ..shared.errors import InputError
from ..shared.network.names import checked_name, distinct, listed
from ..shared.options import expanded


def certs(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the keys go, a folder a role.")],
    host: Annotated[
        list[str] | None, typer.Option(metavar="HOST,HOST", help="The names or IP addresses of the server.")
    ] = None,
    parties: Annotated[
        list[str] | None, typer.Option(metavar="NAME,NAME", help="Make a key and a certificate for each of these.")
    ] = None,
    sign: Annotated[list[Path] | None, typer.Option(metavar="FILE", help="Sign a party's request; repeatable.")] = None,
    request: Annotated[str | None, typer.Option(metavar="NAME", help="As a party: make a key and a request.")] = None,
) -> None:
    """Make the keys and certificates of a real federation. Running it again adds parties, and replaces no key."""
    from ..shared.network import authority

    if bool(request) == bool(host or parties or sign):
        raise InputError("Pass --host and --parties to make a federation's keys, or --request NAME alone for your own.")
    if request:
        said = authority.request(expanded(folder), checked_name(request))
    else:
        said = authority.issue(expanded(folder), listed(host or []), distinct(listed(parties or [])), sign or [])
    print(*said, sep="\n")
