"""The names of parties, and the addresses of servers, as options."""

import re
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from ..errors import InputError, printable

SERVER = "server"
AUTHORITY = "authority"


class Address(NamedTuple):
    """Where a server listens."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read HOST:PORT, where an IPv6 host is in square brackets."""
        match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+)):(\d{1,5})", text.strip())
        if not match or not 0 < int(match[3]) < 2**16:
            raise InputError(
                f'"{text}" is not HOST:PORT. Write it as 127.0.0.1:9092, fl.example.org:443 or [::1]:9092.'
            )
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def checked_name(name: str) -> str:
    """Return a party's name, or raise unless it can also name the party's folder on any system."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name) or name.lower() in (SERVER, AUTHORITY):
        raise InputError(
            f'"{printable(name)}" cannot name a party. Use up to 63 letters from a to z, digits, - and _, '
            f"and neither {SERVER} nor {AUTHORITY}."
        )
    return name


def listed(value: Any) -> Any:
    """Split `A,B`, or a list of such texts, into words. Anything else is returned for pydantic to refuse."""
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        return value
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def distinct(names: list[str]) -> list[str]:
    """Return the names, or raise if one is invalid or two differ only in case, as some file systems ignore case."""
    lowered = [checked_name(name).lower() for name in names]
    for name in names:
        if lowered.count(name.lower()) > 1:
            raise InputError(f'The name "{name}" is given twice. Give each party one of its own.')
    return names


Name = Annotated[str, AfterValidator(checked_name)]
Names = Annotated[list[str], BeforeValidator(listed), AfterValidator(distinct)]
HostPort = Annotated[str, AfterValidator(lambda text: str(Address.parse(text)))]
