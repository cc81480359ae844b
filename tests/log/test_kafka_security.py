"""TLS, client certificates and SASL against a real broker."""

import base64
import logging
import time
from contextlib import closing

import pytest
from kafka.net.transport import KafkaSSLTransport

from kerneltide.base.errors import InputError
from kerneltide.log.kafka import KafkaLog
from kerneltide.log.kafka_config import KafkaConfig
from kerneltide.log.protocol import LogError, LogUnavailable
from kerneltide.log.topics import TopicsConfig
from tests.support.kafka import KafkaBroker
from tests.support.logs import CPU0, Watcher, append
from tests.support.processes import run

PASSWORD = "c0rrect-h0rse-battery"
KEY_PASSWORD = "staple-for-the-key"
LOGIN = {"sasl_username": "alice", "sasl_password": PASSWORD}


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Self-signed certificates for 127.0.0.1, and their keys."""
    folder = tmp_path_factory.mktemp("pem")
    for name in ("broker", "client", "stranger"):
        protection = ["-passout", f"pass:{KEY_PASSWORD}"] if name == "client" else ["-nodes"]
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
            f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
            f" -keyout {name}.key -out {name}.crt"
        )
        run([*command.split(), *protection], cwd=folder, check=True)
    both = (folder / "broker.key").read_text() + (folder / "broker.crt").read_text()
    (folder / "broker.pem").write_text(both)
    return lambda name: str(folder / name)


@pytest.fixture(scope="module")
def broker(pem, tmp_path_factory):
    module, listener = "org.apache.kafka.common.security", "listener.name.sasl_ssl"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": pem("broker.pem"),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": pem("client.crt"),
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
        f"{listener}.scram-sha-512.sasl.jaas.config": f"{module}.scram.ScramLoginModule required;",
        f"{listener}.plain.sasl.jaas.config": (
            f'{module}.plain.PlainLoginModule required user_alice="{PASSWORD}";'
        ),
    }
    with KafkaBroker(
        tmp_path_factory.mktemp("kafka"),
        properties=properties,
        listeners=["SASL_SSL", "SSL"],
        format_args=["--add-scram", f"SCRAM-SHA-512=[name=alice,password={PASSWORD}]"],
    ) as started:
        yield started


def round_trip(address, prefix, timeout_s=60, **security):
    config = KafkaConfig(address, timeout_s=timeout_s, **security)
    value = bytes(range(256)) * 4000
    with closing(KafkaLog(config, prefix=prefix, topics=TopicsConfig(partitions=1))) as log:
        log.ensure_topics()
        append(log, CPU0, value)
        with closing(log.consumer("g", ["cpu"])) as consumer:
            watcher = Watcher(consumer)
            watcher.until(lambda: watcher.records)
    assert watcher.values == [value]
    return config


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN"])
def test_a_login_works_and_its_password_is_in_no_log_line(broker, pem, prefix, caplog, mechanism):
    caplog.set_level(logging.DEBUG, "kafka")
    caplog.set_level(logging.DEBUG)
    address = broker.addresses["SASL_SSL"]
    config = round_trip(
        address, prefix, tls_ca=pem("broker.crt"), sasl_mechanism=mechanism, **LOGIN
    )
    assert "alice" in caplog.text and "sasl_plain_password" in caplog.text
    for form in (PASSWORD, PASSWORD.encode().hex(), base64.b64encode(PASSWORD.encode()).decode()):
        assert form not in caplog.text + repr(config)


def test_a_client_certificate_with_an_encrypted_key(broker, pem, prefix):
    files = {
        "tls_ca": pem("broker.crt"),
        "tls_cert": pem("client.crt"),
        "tls_key": pem("client.key"),
    }
    round_trip(broker.addresses["SSL"], prefix, tls_key_password=KEY_PASSWORD, **files)
    with pytest.raises(InputError, match="KERNELTIDE_TLS_KEY_PASSWORD"):
        round_trip(broker.addresses["SSL"], prefix, **files)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sasl_password": "wr0ng-guess"}, "refused the login of 'alice'"),
        ({"sasl_mechanism": "SCRAM-SHA-256"}, "does not offer SASL SCRAM-SHA-256"),
        ({"tls_ca": "stranger.crt"}, r"not trusted \(self.signed certificate\).*--tls-ca"),
        ({"host": "localhost"}, r"not trusted \(Hostname mismatch"),
    ],
)
def test_a_refusal_names_its_cause_and_is_not_retried(broker, pem, prefix, change, message):
    security = LOGIN | {"tls_ca": "broker.crt", "host": "127.0.0.1"} | change
    security["tls_ca"] = pem(security["tls_ca"])
    address = broker.addresses["SASL_SSL"].replace("127.0.0.1", security.pop("host"))
    with pytest.raises(LogError, match=message) as raised:
        # Longer than a test may run.
        round_trip(address, prefix, timeout_s=1000, **security)
    assert not isinstance(raised.value, LogUnavailable)
    assert security["sasl_password"] not in str(raised.value)


def test_a_refusal_is_heard_even_if_the_broker_has_hung_up_by_then(
    broker, pem, prefix, monkeypatch
):
    receive = KafkaSSLTransport._sock_recv
    monkeypatch.setattr(KafkaSSLTransport, "_sock_recv", lambda t: time.sleep(0.5) or receive(t))
    security = LOGIN | {"tls_ca": pem("broker.crt"), "sasl_password": "wr0ng-guess"}
    with pytest.raises(LogError, match="refused the login"):
        round_trip(broker.addresses["SASL_SSL"], prefix, timeout_s=20, **security)


def test_a_listener_that_wants_more_says_what_we_offered(broker, pem, prefix):
    address = broker.addresses["SASL_SSL"]
    with pytest.raises(LogError, match="tried without --tls"):
        round_trip(address, prefix, timeout_s=1)
    with pytest.raises(LogError, match="tried with TLS and without --sasl-username"):
        round_trip(address, prefix, timeout_s=1, tls_ca=pem("broker.crt"))


def test_the_command_line_takes_the_password_from_a_variable_a_file_or_toml(
    broker, pem, prefix, cli, tmp_path
):
    address = broker.addresses["SASL_SSL"]
    round_trip(address, prefix, tls_ca=pem("broker.crt"), **LOGIN)
    record = ["record", "--output", "r.avro", "--kafka", address, "--prefix", prefix]
    record += ["--tls-ca", pem("broker.crt"), "--sasl-username", "alice"]
    (tmp_path / "password").write_bytes(PASSWORD.encode() + b"\r\n")
    (tmp_path / "settings.toml").write_text(f'[secrets]\nsasl_password = "{PASSWORD}"\n')
    for done in (
        cli(*record, env={"KERNELTIDE_SASL_PASSWORD": PASSWORD}),
        cli(*record, "--sasl-password-file", "password"),
        cli(*record, env={"KERNELTIDE_CONFIG": "settings.toml"}),
    ):
        assert done.returncode == 0, done.stderr
        assert PASSWORD not in done.stdout + done.stderr
    assert PASSWORD.encode() not in (tmp_path / "r.avro").read_bytes()

    wrong = cli(*record, env={"KERNELTIDE_SASL_PASSWORD": "wr0ng-guess"})
    assert wrong.returncode == 1 and "refused the login" in wrong.stderr
    assert "wr0ng-guess" not in wrong.stderr and "Traceback" not in wrong.stderr
    assert cli(*record, "--sasl-password", PASSWORD).returncode == 2
