"""From the shared options to a `LogLocation`."""

import pytest
import typer

from kerneltide.base.errors import InputError
from kerneltide.cli.connection import with_connection
from kerneltide.log.location import LogLocation


def location(options):
    app, found = typer.Typer(), []

    @app.command()
    @with_connection
    def command(*, location: LogLocation) -> None:
        found.append(location)

    app(options.split(), standalone_mode=False)
    return found[0]


def test_no_options_mean_the_embedded_log_in_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert location("") == LogLocation()
    assert location("").directory == tmp_path / "kerneltide"


def test_topic_options():
    topics = location(
        "--partitions 4 --replication 2 --retention raw=7d,summaries=forever --retention gpu=12h "
        "--retention-bytes graphs=1.5GiB,linked=20MB --compaction-lag 1m"
    ).topics
    assert topics.retention_ms == {"cpu": 604_800_000, "gpu": 43_200_000, "summaries": -1}
    assert topics.retention_bytes == {"graphs": 3 << 29, "linked": 20_000_000}
    assert (topics.partitions, topics.replication, topics.compaction_lag_ms) == (4, 2, 60_000)


def test_security_options(monkeypatch):
    assert location("--kafka a:1,[::1]:2").kafka.servers == ["a:1", "[::1]:2"]
    assert location("--kafka a --tls-ca ca.pem").kafka.security_protocol == "SSL"
    monkeypatch.setenv("KERNELTIDE_SASL_PASSWORD", "hunter2")
    found = location("--kafka a --tls --sasl-username me --sasl-mechanism scram-sha-256")
    assert (found.kafka.security_protocol, found.kafka.sasl_password) == ("SASL_SSL", "hunter2")
    assert "hunter2" not in repr(found)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--kafka http://a:1", "HOST:PORT"),
        ("--kafka a:99999", "HOST:PORT"),
        ("--kafka me:hunter2@a:1", "without credentials: see --sasl-username$"),
        ("--kafka a --sasl-username me", "KERNELTIDE_SASL_PASSWORD"),
        ("--kafka a --sasl-username me --sasl-password-file absent", "absent: cannot read"),
        ("--kafka a --sasl-mechanism MD5", "one of SCRAM-SHA-512"),
        ("--kafka a --tls-key k.pem", "needs --tls-cert"),
        ("--kafka a --tls-ca absent.pem", "absent.pem: cannot read --tls-ca"),
        ("--prefix a/b", "prefix 'a/b'"),
        ("--partitions 0", "at least 1"),
        ("--retention 7d", "TOPIC=VALUE"),
        ("--retention raw=0s", "takes a duration"),
        ("--retention checkpoints=1d", "cannot be set for 'checkpoints'"),
        ("--data-limit lots", "takes a size"),
    ],
)
def test_bad_options_say_what_is_expected(options, message):
    with pytest.raises(InputError, match=message):
        location(options).open()
