"""SASL OAUTHBEARER with a token that another program keeps fresh in a file."""

import logging
import re
from pathlib import Path

from kafka.net.sasl.oauth import AbstractTokenProvider

from kerneltide.base.errors import InputError

_MAX_BYTES = 1 << 16
_logger = logging.getLogger(__name__)


class TokenFile(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, path: str, extensions: dict[str, str]) -> None:
        self._path, self._extensions = Path(path), extensions
        self._token = self._read()

    def token(self) -> str:
        """Called at each login. While the file is being replaced, the last token may still do."""
        try:
            self._token = self._read()
        except InputError as error:
            _logger.warning("%s", error)
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _read(self) -> str:
        try:
            with self._path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{self._path}: cannot read the token: {error.strerror}") from None
        token = data.decode("utf-8-sig", "replace").strip()
        if len(data) > _MAX_BYTES or not re.fullmatch(r"[!-~]+", token):
            raise InputError(f"{self._path}: must hold only the token, as one word")
        return token
