"""How to reach a Kafka cluster. Importing this does not import the Kafka client."""

import re
from typing import TYPE_CHECKING, Literal, get_args

import msgspec

from kerneltide.base.errors import InputError

if TYPE_CHECKING:
    from ssl import SSLContext

Mechanism = Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER"]
MECHANISMS: tuple[Mechanism, ...] = get_args(Mechanism)

_SERVER = re.compile(r"(?:[\w.-]+|\[[0-9A-Za-z:.%]+\])(?::([0-9]{1,5}))?")


class Secret(str):
    """A string that stays out of reprs, and so out of logged settings and tracebacks."""

    def __repr__(self) -> str:
        return "'***'"


class KafkaConfig(msgspec.Struct, frozen=True):
    #: HOST:PORT, or several with commas between.
    bootstrap: str
    #: Implied by `tls_ca` and `tls_cert`.
    tls: bool = False
    tls_ca: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    tls_key_password: str = ""
    #: Turns SASL on.
    sasl_username: str = ""
    sasl_password: str = ""
    sasl_mechanism: Mechanism = "SCRAM-SHA-512"
    #: How long a call waits for a cluster that does not answer.
    timeout_s: float = 10.0
    #: Turns SASL on with OAUTHBEARER, whatever `sasl_mechanism` says.
    sasl_token_file: str = ""
    sasl_extensions: dict[str, str] = {}

    def __post_init__(self) -> None:
        if "@" in self.bootstrap:
            raise InputError("--kafka takes HOST:PORT without credentials: see --sasl-username")
        for server in self.servers or [""]:
            found = _SERVER.fullmatch(server)
            if not found or not 0 < int(found[1] or 9092) < 65536:
                raise InputError(f"--kafka takes HOST:PORT[,HOST:PORT...], not {server!r}")
        if self.tls_key and not self.tls_cert:
            raise InputError("--tls-key needs --tls-cert")
        self._check_token_login()
        if self.sasl_username and not self.sasl_password:
            raise InputError(
                "--sasl-username needs a password, from KERNELTIDE_SASL_PASSWORD or "
                "--sasl-password-file"
            )
        if self.sasl_password and not self.sasl_username:
            raise InputError("a SASL password is set, but no --sasl-username")

    def _check_token_login(self) -> None:
        if self.sasl_token_file and (self.sasl_username or self.sasl_password):
            raise InputError("give --sasl-token-file, or a SASL user and password, but not both")
        is_asked_for = self.sasl_mechanism == "OAUTHBEARER" or self.sasl_extensions
        if is_asked_for and not self.sasl_token_file:
            raise InputError("OAUTHBEARER and --sasl-extension need --sasl-token-file")
        for name, value in self.sasl_extensions.items():
            if name == "auth" or not re.fullmatch(r"[A-Za-z]+=[ -~]+", f"{name}={value}"):
                raise InputError(f"--sasl-extension takes NAME=VALUE, not {name!r}={value!r}")

    def __repr__(self) -> str:
        return f"KafkaConfig({self.bootstrap!r}, {self.security_protocol})"

    def __rich_repr__(self) -> list[str]:  # type: ignore[override]
        return [self.bootstrap, self.security_protocol]

    @property
    def servers(self) -> list[str]:
        return self.bootstrap.replace(",", " ").split()

    @property
    def encrypted(self) -> bool:
        return bool(self.tls or self.tls_ca or self.tls_cert)

    @property
    def mechanism(self) -> Mechanism | None:
        """None without a login."""
        if self.sasl_token_file:
            return "OAUTHBEARER"
        return self.sasl_mechanism if self.sasl_username else None

    @property
    def security_protocol(self) -> str:
        return ("SASL_" if self.mechanism else "") + ("SSL" if self.encrypted else "PLAINTEXT")

    def ssl_context(self) -> "SSLContext":
        """Verifies the broker's certificate and its host name."""
        import ssl

        option, path = "--tls-ca", self.tls_ca
        try:
            context = ssl.create_default_context(cafile=self.tls_ca or None)
            if self.tls_cert:
                option, path = "--tls-cert and --tls-key", f"{self.tls_cert} {self.tls_key}".strip()
                # A password, even an empty one, keeps OpenSSL from prompting on the terminal.
                context.load_cert_chain(self.tls_cert, self.tls_key or None, self.tls_key_password)
        except ssl.SSLError as error:
            raise InputError(
                f"{path}: {option} must be PEM, and an encrypted key needs "
                f"KERNELTIDE_TLS_KEY_PASSWORD ({error.reason or 'not readable as PEM'})"
            ) from error
        except OSError as error:
            raise InputError(f"{path}: cannot read {option}: {error.strerror}") from error
        return context
