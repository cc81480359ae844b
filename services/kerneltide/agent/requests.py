"""Carries capture requests and pauses from the control topic to this node's jobs, as files."""

import contextlib
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

from kerneltide.agent.control import ControlFeed, OpenRequest
from kerneltide.agent.job.folder import Folder, short_hash, write_whole
from kerneltide.agent.job.pauses import CHECKED_FILE, PAUSES_FILE, pauses_json, stored_pauses
from kerneltide.events.control import CaptureRequest, FollowUp
from kerneltide.log.protocol import Log, LogError

MAX_OPEN_REQUESTS = 256
_FOLLOW = ".follow.json"


class RequestRelay:
    def __init__(self, log: Log, folder: Folder) -> None:
        self._feed, self._folder = ControlFeed(log), folder
        #: When each pause ends. Until the log answers, these are the last shipper's.
        self.until_ms = stored_pauses(folder.path)
        #: The pauses that each job's folder was last given.
        self._told: dict[Path, dict[str, int]] = {}

    def poll(self, timeout_s: float) -> None:
        try:
            requests = self._feed.poll(timeout_s)
        except LogError:
            requests = []
            time.sleep(timeout_s)
        self.confirm_pauses()
        captures = [found for found in requests if isinstance(found.request, CaptureRequest)]
        for found in captures[: max(MAX_OPEN_REQUESTS - self._remove_expired(), 0)]:
            self._relay(found)
        self._relay_follow_ups(requests)

    def confirm_pauses(self) -> None:
        """Tell the jobs that the file of pauses holds the best that can be known now."""
        if self._feed.until_ms is not None:
            self.until_ms = self._feed.until_ms
        with contextlib.suppress(OSError):
            if stored_pauses(self._folder.path) != self.until_ms:
                write_whole(self._folder.path / PAUSES_FILE, pauses_json(self.until_ms))
            (self._folder.path / CHECKED_FILE).touch()

    def pass_on(self, folders: Sequence[Folder]) -> None:
        """Copy the pauses and the open requests to the folders of a node agent's jobs."""
        requests = {path.name: path for path in self._folder.files(self._folder.requests, ".json")}
        told, self._told = self._told, {}
        for folder in folders:
            with contextlib.suppress(OSError):
                pauses, checked = folder.path / PAUSES_FILE, folder.path / CHECKED_FILE
                if told.get(folder.path) != self.until_ms or not pauses.exists():
                    write_whole(pauses, pauses_json(self.until_ms), shared=True)
                self._told[folder.path] = self.until_ms
                try:
                    os.utime(checked, follow_symlinks=False)
                except (FileNotFoundError, PermissionError):
                    write_whole(checked, b"", shared=True)
                held = {path.name for path in folder.files(folder.requests)}
                for name in held - requests.keys():
                    (folder.requests / name).unlink()
                for name in requests.keys() - held:
                    write_whole(folder.requests / name, requests[name].read_bytes(), shared=True)

    def close(self) -> None:
        self._feed.close()

    def _relay(self, found: OpenRequest) -> None:
        request, expires_ms = found
        assert isinstance(request, CaptureRequest)
        fields = {key: getattr(request, key) for key in ("id", "workload", "rank", "steps")}
        text = json.dumps({**fields, "expires_ms": expires_ms})
        with contextlib.suppress(OSError):
            # The fleet stage may ask again after a restart.
            if any(self._folder.requests.glob(f"*-{request.id}.json")):
                return
            write_whole(self._folder.requests / f"{expires_ms}-{request.id}.json", text.encode())

    def _relay_follow_ups(self, requests: list[OpenRequest]) -> None:
        """Each workload's latest. They do not count as open, or a large fleet's would fill that."""
        latest = {f.request.workload: f for f in requests if isinstance(f.request, FollowUp)}
        for request, expires_ms in latest.values():
            assert isinstance(request, FollowUp)
            name = short_hash(request.workload) + _FOLLOW
            fields = {"workload": request.workload, "rank": -1, "follow": request.ranks}
            text = json.dumps({**fields, "expires_ms": expires_ms})
            with contextlib.suppress(OSError):
                for old in self._folder.requests.glob(f"*-{name}"):
                    old.unlink()
                write_whole(self._folder.requests / f"{expires_ms}-{name}", text.encode())

    def _remove_expired(self) -> int:
        """Return how many are left."""
        left, now_ms = 0, time.time_ns() // 10**6
        for path in self._folder.requests.glob("*"):
            expires_ms = path.name.partition("-")[0]
            if expires_ms.isdecimal() and int(expires_ms) > now_ms:
                left += not path.name.endswith(_FOLLOW)
            else:
                path.unlink(missing_ok=True)
        return left
