"""`make stack`: the tests' own Kafka and Prometheus, left running for development."""

import argparse
import fcntl
import os
import signal
import socket
import subprocess
import sys
import time

from tests.support.kafka import KafkaBroker
from tests.support.prometheus import Prometheus
from tests.support.tools import CACHE, ROOT
from tests.support.waiting import wait_until

STATE = CACHE / "stack"
# Locked for as long as the supervisor lives, so a pid left by a reboot is never signalled.
PID_FILE = STATE / "supervisor.pid"
BANNER_FILE = STATE / "addresses.txt"
LOG_FILE = STATE / "supervisor.log"


def is_running():
    with PID_FILE.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def supervise(options):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    broker = KafkaBroker(STATE / "kafka", port=options.kafka_port, heap_mb=1024)
    server = Prometheus(STATE / "prometheus", options.scrape, port=options.prometheus_port)
    with PID_FILE.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        PID_FILE.write_text(str(os.getpid()))
        with broker, server:
            BANNER_FILE.write_text(_banner(broker, server, options.scrape))
            try:
                while broker.process.running and server.process.running:
                    time.sleep(1)
            finally:
                broker.stop()


def _banner(broker, server, ports):
    return (
        f"Kafka       {broker.bootstrap}\n"
        f"Prometheus  {server.url}, scraping ports {', '.join(map(str, ports))}\n"
        f"Data, logs  {STATE}\n"
        f"Tests use this broker after: export KT_TEST_KAFKA={broker.bootstrap}\n"
        "Stop with: make stack-stop"
    )


def _require_free(port, option):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        sys.exit(f"Port {port}: {os.strerror(error.errno)}. Try: make stack ARGS='{option} PORT'")


def start(options):
    if not is_running():
        _require_free(options.kafka_port, "--kafka-port")
        _require_free(options.prometheus_port, "--prometheus-port")
        BANNER_FILE.unlink(missing_ok=True)
        with LOG_FILE.open("w") as log:
            streams = {"stdout": log, "stderr": log, "stdin": subprocess.DEVNULL}
            command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--foreground"]
            child = subprocess.Popen(command, cwd=ROOT, start_new_session=True, **streams)
        wait_until(lambda: child.poll() is not None or _read_banner(), 300, "the stack")
        if child.poll() is not None:
            sys.exit(f"The stack did not start:\n{LOG_FILE.read_text()}")
    print(wait_until(_read_banner, 300, "the stack"))


def _read_banner():
    return BANNER_FILE.read_text()


def stop():
    if not is_running():
        print("The stack is not running.")
        return
    os.kill(int(PID_FILE.read_text()), signal.SIGTERM)
    wait_until(lambda: not is_running(), 120, "the stack to stop")
    print(f"Stopped. Its data stays in {STATE}")


def main():
    parser = argparse.ArgumentParser(prog="make stack", description=__doc__)
    parser.add_argument("action", choices=["start", "stop"])
    parser.add_argument("--kafka-port", type=int, default=9092)
    parser.add_argument("--prometheus-port", type=int, default=9090)
    parser.add_argument("--scrape", type=int, nargs="+", default=[9464, 9465], metavar="PORT")
    parser.add_argument("--foreground", action="store_true")
    options = parser.parse_args()
    STATE.mkdir(parents=True, exist_ok=True)
    if options.action == "stop":
        stop()
    elif options.foreground:
        supervise(options)
    else:
        start(options)


if __name__ == "__main__":
    main()
