"""The options that choose a log, for every command that uses one.

No option takes a password, because any user of a machine can read its command lines.
"""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from kerneltide.base.durations import parse_duration_ns
from kerneltide.base.errors import InputError
from kerneltide.cli.option_groups import option_group
from kerneltide.cli.settings import section
from kerneltide.log.kafka_config import MECHANISMS, KafkaConfig
from kerneltide.log.location import LogLocation
from kerneltide.log.topics import (
    DEFAULT_EMBEDDED_BYTES,
    DEFAULT_PREFIX,
    TopicsConfig,
    checked_prefix,
)

_UNLIMITED = ("forever", "unlimited", "-1")
_SIZE = re.compile(r"(\d{1,18}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)
_DEFAULT_TOPICS = TopicsConfig()


class Secrets(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The TOML file's [secrets] table."""

    sasl_password: str = ""
    tls_key_password: str = ""


def _option(panel: str, name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=panel)


_log = functools.partial(_option, "Log")
_security = functools.partial(_option, "Kafka security")
_topics = functools.partial(_option, "Topics")


@option_group("location")
def with_connection(
    *,
    kafka: Annotated[
        str | None, _log("--kafka", "Use these Kafka brokers, not the embedded log.", "HOSTS")
    ] = None,
    prefix: Annotated[
        str, _log("--prefix", "Starts the name of every topic and group.", "TEXT")
    ] = DEFAULT_PREFIX,
    data: Annotated[
        Path | None,
        _log("--data", "The embedded log's folder; ~/.local/share/kerneltide if not set.", "DIR"),
    ] = None,
    tls: Annotated[bool, _security("--tls", "Encrypt, and verify the brokers.")] = False,
    tls_ca: Annotated[
        Path | None, _security("--tls-ca", "The authority to trust, as PEM. Implies --tls.", "FILE")
    ] = None,
    tls_cert: Annotated[
        Path | None, _security("--tls-cert", "A client certificate, as PEM. Implies --tls.", "FILE")
    ] = None,
    tls_key: Annotated[
        Path | None, _security("--tls-key", "Its key, if in a file of its own.", "FILE")
    ] = None,
    sasl_username: Annotated[
        str | None, _security("--sasl-username", "Log in with SASL as this user.", "NAME")
    ] = None,
    sasl_password_file: Annotated[
        Path | None,
        _security("--sasl-password-file", "Instead of KERNELTIDE_SASL_PASSWORD.", "FILE"),
    ] = None,
    sasl_mechanism: Annotated[
        str, _security("--sasl-mechanism", f"One of {', '.join(MECHANISMS)}.", "NAME")
    ] = MECHANISMS[0],
    sasl_token_file: Annotated[
        Path | None,
        _security("--sasl-token-file", "Log in with OAUTHBEARER; read at each login.", "FILE"),
    ] = None,
    sasl_extension: Annotated[
        list[str] | None,
        _security("--sasl-extension", "Sent with the token. Repeatable.", "NAME=VALUE"),
    ] = None,
    partitions: Annotated[
        int, _topics("--partitions", "Of new topics: the most linkers that can share work.", "N")
    ] = _DEFAULT_TOPICS.partitions,
    replication: Annotated[
        int | None, _topics("--replication", "Of new topics; up to 3 if not set.", "N")
    ] = None,
    retention: Annotated[
        list[str] | None,
        _topics("--retention", "Keep a topic this long, such as raw=7d.", "TOPIC=DURATION"),
    ] = None,
    retention_bytes: Annotated[
        list[str] | None,
        _topics("--retention-bytes", "Limit each partition, such as raw=50GiB.", "TOPIC=SIZE"),
    ] = None,
    compaction_lag: Annotated[
        str, _topics("--compaction-lag", "How long replaced checkpoints may stay.", "DURATION")
    ] = f"{_DEFAULT_TOPICS.compaction_lag_ms // 60_000}m",
    data_limit: Annotated[
        str, _topics("--data-limit", "The embedded log drops its oldest data above this.", "SIZE")
    ] = f"{DEFAULT_EMBEDDED_BYTES >> 30}GiB",
) -> LogLocation:
    config = None
    if kafka:
        mechanism = next((m for m in MECHANISMS if m == sasl_mechanism.upper()), None)
        if mechanism is None:
            raise InputError(f"--sasl-mechanism takes one of {', '.join(MECHANISMS)}")
        config = KafkaConfig(
            kafka,
            tls=tls,
            tls_ca=_path(tls_ca),
            tls_cert=_path(tls_cert),
            tls_key=_path(tls_key),
            tls_key_password=_secret("tls_key_password"),
            sasl_username=sasl_username or "",
            sasl_password=_secret("sasl_password", sasl_password_file),
            sasl_mechanism=mechanism,
            sasl_token_file=_path(sasl_token_file),
            sasl_extensions=dict(pair.partition("=")[::2] for pair in sasl_extension or ()),
        )
    return LogLocation(
        kafka=config,
        data=_path(data),
        data_limit_bytes=parse_size_bytes(data_limit, "--data-limit"),
        prefix=checked_prefix(prefix),
        topics=TopicsConfig(
            partitions=partitions,
            replication=-1 if replication is None else replication,
            retention_ms=_by_topic(retention, "--retention", _duration_ms),
            retention_bytes=_by_topic(retention_bytes, "--retention-bytes", parse_size_bytes),
            compaction_lag_ms=_duration_ms(compaction_lag, "--compaction-lag"),
        ),
    )


def refuse_log_as_output(output: Path, location: LogLocation) -> None:
    from kerneltide.log.embedded.database import FILE_NAME

    target = output.resolve()
    if target.parent == location.directory.resolve() and target.name.startswith(FILE_NAME):
        raise InputError(f"{output}: that file is the log itself; name another")


def parse_size_bytes(text: str, option: str) -> int:
    found = _SIZE.fullmatch(text.strip())
    if not found:
        raise InputError(f"{option} takes a size such as 500MB or 20GiB, not {text!r}")
    power = " kmgt".index((found[2] or " ").lower())
    size = int(float(found[1]) * (1024 if found[3] else 1000) ** power)
    if not 0 < size < 2**63:
        raise InputError(f"{option} takes a size above 0 and below 8 EiB, not {text!r}")
    return size


def _duration_ms(text: str, option: str) -> int:
    duration_ms = parse_duration_ns(text, option) // 1_000_000
    if not 0 < duration_ms < 2**53:
        raise InputError(f"{option} takes a duration such as 90m, 12h or 7d, not {text!r}")
    return duration_ms


def _by_topic(
    pairs: list[str] | None, option: str, parse: Callable[[str, str], int]
) -> dict[str, int]:
    limits: dict[str, int] = {}
    for pair in (pair for listed in pairs or () for pair in listed.split(",")):
        topic, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"{option} takes TOPIC=VALUE, where raw is cpu and gpu, not {pair!r}")
        limit = -1 if text in _UNLIMITED else parse(text, option)
        limits |= dict.fromkeys(("cpu", "gpu") if topic == "raw" else (topic,), limit)
    return limits


def _path(path: Path | None) -> str:
    return str(path.expanduser()) if path else ""


def _secret(name: str, file: Path | None = None) -> str:
    if file is None:
        found = os.environ.get(f"KERNELTIDE_{name.upper()}")
        return found or str(getattr(section("secrets", Secrets), name))
    try:
        return file.expanduser().read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        raise InputError(f"{file}: cannot read the password: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InputError(f"{file}: the password is not UTF-8 text") from None
