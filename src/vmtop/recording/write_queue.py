"""Queues records for the writer process, so a hung disk never blocks the caller."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections import deque
from typing import IO, cast

import msgspec

from vmtop.errors import VmtopError
from vmtop.recording.writer_process import MESSAGE, Target

MAX_WAITING_BYTES = 16 << 20
STALLED_AFTER_S = 3.0
OPEN_TIMEOUT_S = 3.0


class WriteQueue:
    def __init__(self, target: Target) -> None:
        self.path, self.error = target.path, ""
        self._waiting: deque[tuple[bool, bytes] | None] = deque()
        self._changed = threading.Condition()
        self._bytes = 0
        self._sent_s: float | None = time.monotonic()
        self._opened = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[target], daemon=True)
        self._thread.start()

    def check_opened(self) -> None:
        """Raise if the target cannot be opened. On a hung disk, return after a timeout."""
        self._opened.wait(OPEN_TIMEOUT_S)
        if self.error:
            raise VmtopError(self.error)

    def offer(self, data: bytes, *, new_file: bool = False, counted: bool = True) -> bool:
        """Queue data. Return False if it is dropped, because the queue is full or has failed."""
        with self._changed:
            if self.error or (counted and self._bytes > MAX_WAITING_BYTES):
                return False
            self._bytes += len(data) if counted else 0
            self._waiting.append((new_file, data))
            self._changed.notify()
        return True

    @property
    def stalled_s(self) -> float:
        sent_s = self._sent_s
        waited_s = time.monotonic() - sent_s if sent_s and not self.error else 0
        return waited_s if waited_s > STALLED_AFTER_S else 0

    @property
    def done(self) -> bool:
        return not self._thread.is_alive()

    def close(self) -> None:
        with self._changed:
            self._waiting.append(None)
            self._changed.notify()

    def finish(self) -> None:
        """Wait for as long as the disk makes progress, and raise if not all was written."""
        self.close()
        while not (self.done or self.stalled_s):
            self._thread.join(0.05)
        if self.error or not self.done:
            raise VmtopError(self.error or f"the end of {self.path} is missing: its disk hangs")

    def _run(self, target: Target) -> None:
        settings = msgspec.json.encode(msgspec.structs.replace(target, path="")).decode()
        command = [
            sys.executable,
            "-P",
            "-m",
            "vmtop.recording.writer_process",
            settings,
            target.path,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        try:
            with subprocess.Popen(command, start_new_session=True, **pipes) as writer:  # type: ignore[call-overload]
                self._send_messages(cast(IO[bytes], writer.stdin), cast(IO[bytes], writer.stdout))
        except OSError as error:
            self.error = self.error or f"cannot write {self.path}: {error.strerror}"
        finally:
            self._opened.set()
            with self._changed:
                self._waiting.clear()

    def _send_messages(self, messages: IO[bytes], replies: IO[bytes]) -> None:
        while (reply := replies.readline()) == b"\n":
            self._opened.set()
            self._sent_s = None
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                message = self._waiting.popleft()
                self._sent_s = time.monotonic()
                if message is None:
                    break
                new_file, data = message
                self._bytes = max(0, self._bytes - len(data))
            with contextlib.suppress(BrokenPipeError):  # The writer's last reply has the error.
                messages.write(MESSAGE.pack(new_file, len(data)) + data)
                messages.flush()
        else:
            self.error = os.fsdecode(reply).strip() or f"the writer of {self.path} was killed"
            return
        messages.close()
        self.error = os.fsdecode(replies.readline()).strip()
