"""Who may open the page and its API. Metrics and probes are open to all."""

import base64
import hmac
import ipaddress
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from kerneltide.base.errors import InputError

_MAX_TOKEN_BYTES = 4096
_CHALLENGE = ("WWW-Authenticate", 'Basic realm="kerneltide", charset="UTF-8"')


class Refusal(NamedTuple):
    status: int
    message: str
    headers: tuple[tuple[str, str], ...] = ()


class Access(NamedTuple):
    #: Empty if none is needed.
    token: bytes = b""
    #: The names, besides those of loopback, by which it may be called. None allows any.
    hosts: frozenset[str] | None = None

    @classmethod
    def of(cls, listen: str, token_file: Path | None, allowed: Iterable[str]) -> Self:
        """On loopback the name is always checked, or any site could point its own name there."""
        hosts = frozenset(map(_allowed_name, allowed))
        checked = (hosts or _is_loopback(listen)) and "*" not in hosts
        return cls(_read_token(token_file) if token_file else b"", hosts if checked else None)

    def refusal(self, host: str | None, authorization: str | None) -> Refusal | None:
        name = _name_in(host or "localhost")
        if self.hosts is not None and not (name in self.hosts or _is_loopback(name)):
            return Refusal(403, f"To be reached as {name}, the service needs --allow-host {name}.")
        if self.token and not hmac.compare_digest(_offered(authorization or ""), self.token):
            message = "Give the service's token: as a bearer token, or as any user's password."
            return Refusal(401, message, (_CHALLENGE,))
        return None


def _read_token(path: Path) -> bytes:
    try:
        with path.open(encoding="utf-8-sig") as file:
            token = file.read(_MAX_TOKEN_BYTES + 1).strip()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise InputError(f"{path}: cannot read the token: {cause}") from None
    if not token:
        raise InputError(f"{path}: the file is empty, and should hold the token")
    if len(token) >= _MAX_TOKEN_BYTES or not token.isprintable():
        raise InputError(f"{path}: a token is one line of under {_MAX_TOKEN_BYTES:,} characters")
    return token.encode()


def _offered(authorization: str) -> bytes:
    scheme, _, given = authorization.encode("latin-1", "replace").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return b""
    return given.strip() if scheme.lower() == b"bearer" else b""


def _allowed_name(given: str) -> str:
    if not (name := _name_in(given)):
        raise InputError(f"--allow-host takes a host's name, not {given!r}")
    if "*" in name and name != "*":
        raise InputError(f"--allow-host takes whole names or '*', and no pattern like {given!r}")
    return name


def _name_in(address: str) -> str:
    """The host of `name:port` or of a URL, in lower case."""
    url = address if "://" in address else f"//{address}"
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")
