"""Makes kafka-python's clients, and turns their failures into messages that say what to do."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from kafka import TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaTCPTransport

from kerneltide.log.checks import deleted_topic
from kerneltide.log.kafka.token import TokenFile
from kerneltide.log.kafka_config import KafkaConfig, Secret
from kerneltide.log.protocol import LogError, LogUnavailable, Partition
from kerneltide.log.topics import Topic

_LOGIN_ERRORS = (
    errors.SaslAuthenticationFailedError,
    errors.UnsupportedSaslMechanismError,
    errors.IllegalSaslStateError,
)
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"
_RECEIVE_BYTES = 1 << 20
#: A client that misses a topic asks for it several times a second.
_FRESH_METADATA_S = 3.0


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    """Adds what kafka-python lacks when it connects.

    It retries a wrong password until its time is up and then reports only a timeout, and it
    waits for ever on a TLS handshake that gets no answer.
    """

    failure: Exception | None = None
    connect_timeout_s = 10.0

    def get_connection(self, node_id: Any, *args: Any, **kwargs: Any) -> Any:
        if self.failure and not self.bootstrapped and _is_refusal(self.failure):
            raise self.failure
        connection = super().get_connection(node_id, *args, **kwargs)
        if connection.initializing and not getattr(connection, "watched", False):
            connection.watched = True
            connection.init_future.add_errback(lambda error: setattr(self, "failure", error))
            self.call_soon(self._limit_handshake, connection)
        return connection

    def maybe_raise_auth_failure(self, node_id: Any) -> None:
        """kafka-python never tries a broker again that refused it, but a token can be replaced."""
        try:
            super().maybe_raise_auth_failure(node_id)
        finally:
            if self.config["sasl_mechanism"] == "OAUTHBEARER":
                self._auth_failures.pop(node_id, None)

    async def _build_transport(self, *args: Any, **kwargs: Any) -> Any:
        transport = await super()._build_transport(*args, **kwargs)
        is_plain = type(transport) is KafkaTCPTransport
        transport._sock_recv = partial(_receive_at_once if is_plain else _receive, transport)
        return transport

    async def _limit_handshake(self, connection: Any) -> None:
        with suppress(Exception):
            await self.wait_for(connection.init_future, self.connect_timeout_s * 1000)
        if connection.initializing:
            connection.close(errors.KafkaConnectionError("no answer"))


def _receive_at_once(transport: Any) -> Any:
    """kafka-python reads 4 KiB at a time, and waits for a busy stage's GIL after each read."""
    with suppress(OSError):
        if data := transport._sock.recv(_RECEIVE_BYTES):
            return data, None
    return _receive(transport)


def _receive(transport: Any) -> Any:
    """kafka-python drops what a broker sent just before it hung up, such as a login's refusal."""
    data, error = type(transport)._sock_recv(transport)
    return data, None if data else error


class Cluster:
    def __init__(self, config: KafkaConfig, prefix: str) -> None:
        self.config = config
        self.prefix = prefix
        self.name = f"Kafka at {config.bootstrap}"
        self._ssl_context = config.ssl_context() if config.encrypted else None
        token_file = config.sasl_token_file
        self._tokens = TokenFile(token_file, config.sasl_extensions) if token_file else None
        _quieten_client()

    def theirs(self, partition: Partition) -> Any:
        return TopicPartition(self.prefix + partition.topic, partition.number)

    def ours(self, partition: Any) -> Partition:
        return Partition(cast(Topic, partition.topic[len(self.prefix) :]), partition.partition)

    def connect(self, make: Callable[..., Any], timeout_s: float | None = None, **more: Any) -> Any:
        """Make a KafkaConsumer, KafkaProducer or KafkaAdminClient that has met the cluster."""
        timeout_s = self.config.timeout_s if timeout_s is None else timeout_s
        made: list[tuple[Any, _Connections]] = []

        def network(**settings: Any) -> Any:
            selector = NetworkSelector(**settings)
            connections = _Connections(selector, **settings)
            # One silent server of several must leave time for the others.
            connections.connect_timeout_s = max(timeout_s / len(self.config.servers), 2.0)
            made.append((KafkaNetClient(selector, connections), connections))
            return made[0][0]

        try:
            return make(kafka_client=network, **self._settings(timeout_s) | more)
        except BaseException as error:
            for client, _ in made:
                with suppress(Exception):
                    client.close()
            if not isinstance(error, errors.KafkaError):
                raise
            raise self.explain((made and made[0][1].failure) or error, connecting=True) from error

    def explain(self, error: BaseException, *, connecting: bool = False) -> LogError:
        config, cause = self.config, _cause(error)
        if isinstance(error, errors.SaslAuthenticationFailedError) and config.sasl_token_file:
            return LogUnavailable(
                f"{self.name} refused the token in {config.sasl_token_file} ({cause}): check that "
                "it is kept fresh and is meant for this cluster, and any --sasl-extension"
            )
        if isinstance(error, errors.SaslAuthenticationFailedError):
            return LogError(
                f"{self.name} refused the login of {config.sasl_username!r}: check the user name, "
                f"the password and --sasl-mechanism (now {config.sasl_mechanism})"
            )
        if isinstance(error, _LOGIN_ERRORS):
            return LogError(
                f"{self.name} does not offer SASL {config.mechanism} on this port: "
                "check the port and --sasl-mechanism"
            )
        if _UNTRUSTED in cause:
            reason = cause.partition("certificate verify failed: ")[2].partition(" (_ssl")[0]
            return LogError(
                f"the certificate of {self.name} is not trusted ({reason or cause}): give its "
                "authority with --tls-ca, and use a host name that the certificate lists"
            )
        if isinstance(error, errors.AuthorizationError):
            return LogError(
                f"{self.name} denied access ({cause}): allow this user the topics and groups "
                f"that start with {self.prefix!r}"
            )
        if connecting:
            tls = "with TLS" if config.encrypted else "without --tls"
            sasl = "with SASL" if config.mechanism else "without --sasl-username"
            return LogUnavailable(
                f"cannot reach {self.name} ({cause}): check --kafka, that the broker is running, "
                f"and what its listener expects (tried {tls} and {sasl})"
            )
        if is_transient(error):
            return LogUnavailable(
                f"{self.name} does not answer ({cause}): check that the brokers are running, and "
                "that the addresses that they advertise can be reached from here"
            )
        return LogError(f"{self.name} refused a request: {cause}")

    def may_pass(self, error: BaseException) -> bool:
        """Whether a running client should try again. A refused token may be replaced."""
        return isinstance(self.explain(error), LogUnavailable)

    def deletion(self, metadata: Any, topics: Iterable[Topic]) -> LogError | None:
        """A client waits for a deleted topic as for a broker. Its metadata tells them apart."""
        age_s = time.monotonic() - metadata._last_successful_refresh_ms / 1000
        names = [self.prefix + topic for topic in topics] if age_s < _FRESH_METADATA_S else []
        gone = [n for n in names if n in metadata._topics and not metadata.partitions_for_topic(n)]
        return deleted_topic(gone[0]) if gone else None

    def _settings(self, timeout_s: float) -> dict[str, Any]:
        config = self.config
        return {
            "bootstrap_servers": config.servers,
            "client_id": "kerneltide",
            "bootstrap_timeout_ms": timeout_s * 1000,
            "request_timeout_ms": max(round(config.timeout_s * 1000), 2000),
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": config.security_protocol,
            "ssl_context": self._ssl_context,
            "sasl_mechanism": config.mechanism,
            "sasl_oauth_token_provider": self._tokens,
            "sasl_plain_username": config.sasl_username or None,
            "sasl_plain_password": Secret(config.sasl_password) or None,
        }


def is_transient(error: BaseException) -> bool:
    return isinstance(error, errors.RetriableError | errors.KafkaTimeoutError | errors.Cancelled)


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, _LOGIN_ERRORS) or _UNTRUSTED in str(error)


def _cause(error: BaseException) -> str:
    return " ".join(str(error).removeprefix("KafkaConnectionError").lstrip(": ").split())[:300] or (
        type(error).__name__
    )


def _quieten_client() -> None:
    # The client logs several errors for each retry; we report an outage once, with its cause.
    client = logging.getLogger("kafka")
    if client.level == logging.NOTSET:
        client.setLevel(logging.CRITICAL)
    # At DEBUG these print whole requests, and a login is one.
    for name in ("kafka.protocol", "kafka.net"):
        logging.getLogger(name).setLevel(max(client.level, logging.INFO))
