"""The `flkit certs` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..shared.errors import InputError, escape_controls
from ..shared.options import expanded
from ..shared.tls.names import checked_name, distinct, listed

_authority = partial(typer.Option, rich_help_panel="As the authority")
_party = partial(typer.Option, rich_help_panel="As a party")


def certs(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the keys go, in one folder per role.")],
    host: Annotated[list[str] | None, _authority(metavar="HOST,HOST", help="The server's names or addresses.")] = None,
    parties: Annotated[
        list[str] | None, _authority(metavar="NAME,NAME", help="Each gets a key and certificate.")
    ] = None,
    sign: Annotated[list[Path] | None, _authority(metavar="FILE", help="Sign a party's request; repeatable.")] = None,
    request: Annotated[str | None, _party(metavar="NAME", help="Make your own key, and a request to sign.")] = None,
) -> None:
    """Make the keys and certificates of a real federation. Running it again adds parties, and replaces no key."""
    from ..shared.tls import authority

    if bool(request) == bool(host or parties or sign):
        raise InputError("Pass --host and --parties to make a federation's keys, or --request NAME alone for your own.")
    if request:
        lines = authority.request(expanded(folder), checked_name(request))
    else:
        lines = authority.issue(expanded(folder), listed(host or []), distinct(listed(parties or [])), sign or [])
    print(escape_controls("\n".join(lines)))
