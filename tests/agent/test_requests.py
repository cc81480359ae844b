import json
import time
from contextlib import closing

from kerneltide.agent.job.folder import Folder
from kerneltide.agent.remote import Answers
from kerneltide.agent.requests import RequestRelay
from kerneltide.demo.job import DemoJob
from kerneltide.events.control import CaptureRequest
from kerneltide.wire.batches import encode_capture
from kerneltide.wire.codec import encode

ID = "0123456789abcdef"


def test_only_sound_and_fresh_requests_reach_the_jobs(log, spool, wait_until):
    unsound = [{"id": "../escape"}, {"steps": 10**6}, {"ttl_ms": 10**12}, {"ttl_ms": 1}]
    messages = [encode(CaptureRequest(**{"id": "f" * 16, "workload": "w"} | f)) for f in unsound]
    sound = CaptureRequest(id=ID, workload="w", steps=7, ttl_ms=3000)
    with closing(log.producer()) as producer:
        for message in (b"garbage", *messages, encode(sound)):
            producer.send("control", message)
        producer.flush()
    time.sleep(0.002)
    folder = Folder(spool)
    folder.create()
    with closing(RequestRelay(log, folder)) as relay:
        (path,) = wait_until(lambda: relay.poll(0.05) or list(spool.glob("**/*.json")))
        request = json.loads(path.read_text())
        assert (request["id"], request["steps"]) == (ID, 7)
        wait_until(lambda: relay.poll(0.05) or not path.exists())
        assert time.time() * 1000 >= request["expires_ms"]


def test_answers_are_put_together_whatever_the_repeats():
    job = DemoJob(ranks=2, layers=1)
    asked = [capture.with_info(round_id=f"{ID}-40") for capture in job.round(0)]
    answers = Answers(CaptureRequest(id=ID, workload="w"))
    streams = [
        list(encode_capture(job.round(1)[0])),
        list(encode_capture(asked[0], 50))[:4],
        list(encode_capture(asked[0], 70)),
        list(encode_capture(asked[1], 90)),
    ]
    for stream in streams:
        assert not answers.complete
        for _, message in stream:
            answers.add(message)
    assert answers.complete and answers.captures == asked


def test_waiting_for_nobody_ends_with_a_message(cli, location):
    done = cli(
        "capture", "--workload", "w", "--wait", "--timeout", "200ms", "--data", location.data
    )
    assert done.returncode == 1 and "no agent of 'w' answered" in done.stderr
    assert cli("capture", "--workload", "w", "--steps", "101").returncode == 2
