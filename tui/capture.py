"""Files saved from the dashboard: history, screenshots and casts. Writes never block it."""

import re
import time

from vmtop.errors import VmtopError
from vmtop.fields.text import printable
from vmtop.model.frame import Frame
from vmtop.recording.write_queue import WriteQueue
from vmtop.recording.writer_process import Target
from vmtop.themes.styles import Styles
from vmtop.tui.asciicast import Asciicast
from vmtop.tui.page import Page
from vmtop.tui.svg import draw_page


class _Cast:
    def __init__(self, target: Target, frame: Frame, size: tuple[int, int]) -> None:
        self.write_queue, self._began_s = WriteQueue(target), time.monotonic()
        self._size = size
        self._cast = Asciicast(*self._size)
        title = f"vmtop on {printable(frame.sample.host)}"
        self.write_queue.offer(self._cast.header(title, int(time.time())))

    def add(self, page: Page) -> None:
        data = self._cast.page(time.monotonic() - self._began_s, page)
        if data and not self.write_queue.offer(data):
            self._cast = Asciicast(*self._size)  # A page was dropped: redraw the next in full.

    def close(self) -> None:
        self.write_queue.offer(self._cast.end(time.monotonic() - self._began_s))


class Capture:
    def __init__(self) -> None:
        self.cast: _Cast | None = None
        self._closing: list[WriteQueue] = []
        self._names: set[str] = set()

    def target(self, frame: Frame, suffix: str) -> Target:
        """A new name in the working directory. It has the current time, so it is unused."""
        host = re.sub(r"[^A-Za-z0-9_-]+", "_", frame.sample.host.partition(".")[0])[:32]
        stem = f"vmtop-{host}-{time.strftime('%Y%m%d-%H%M%S')}"
        name, number = stem + suffix, 1
        while name in self._names:
            number += 1
            name = f"{stem}-{number}{suffix}"
        self._names.add(name)
        return Target(name)

    def screenshot(self, frame: Frame, page: Page, styles: Styles) -> None:
        self.save(frame, ".svg", draw_page(page, styles))

    def save(self, frame: Frame, suffix: str, text: str) -> None:
        write_queue = WriteQueue(Target(self.target(frame, suffix).path, whole=True))
        write_queue.offer(text.encode())
        self.close_later(write_queue)

    def toggle_cast(self, frame: Frame, size: tuple[int, int]) -> None:
        if self.cast:
            self._stop_cast(self.cast)
        else:
            self.cast = _Cast(self.target(frame, ".cast"), frame, size)

    def _stop_cast(self, cast: _Cast) -> None:
        self.cast = None
        cast.close()
        self.close_later(cast.write_queue)

    def close_later(self, write_queue: WriteQueue) -> None:
        write_queue.close()
        self._closing.append(write_queue)

    @property
    def busy(self) -> bool:
        return bool(self._closing)

    def poll_result(self) -> str:
        """The outcome for one file that has finished since the last call, or "" if none has."""
        if self.cast and self.cast.write_queue.error:
            self._stop_cast(self.cast)
        if write_queue := next((each for each in self._closing if each.done), None):
            self._closing.remove(write_queue)
            return write_queue.error or f"Saved {write_queue.path}"
        return ""

    def finish(self) -> list[str]:
        """Wait for the open files at exit, and return a message for each."""
        if self.cast:
            self._stop_cast(self.cast)
        lines = []
        for write_queue in self._closing:
            try:
                write_queue.finish()
                lines.append(f"saved {write_queue.path}")
            except VmtopError as error:
                lines.append(str(error))
        return lines
