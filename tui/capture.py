"""The files that keys make: saved history, screenshots and casts. None of them is waited for."""

import re
import time

from vmtop.errors import VmtopError
from vmtop.fields.text import printable
from vmtop.model.frame import Frame
from vmtop.recording.scribe import Target
from vmtop.recording.spool import Spool
from vmtop.themes.look import Look
from vmtop.tui.asciicast import Asciicast
from vmtop.tui.svg import draw_page
from vmtop.tui.widgets.lines import Block, width_of


class _Cast:
    def __init__(self, target: Target, frame: Frame, page: Block) -> None:
        self.spool, self._began_s = Spool(target), time.monotonic()
        self._size = width_of(page[0]), len(page)
        self._cast = Asciicast(*self._size)
        title = f"vmtop on {printable(frame.sample.host)}"
        self.spool.offer(self._cast.header(title, int(time.time())))

    def add(self, page: Block, look: Look) -> None:
        data = self._cast.page(time.monotonic() - self._began_s, page, look)
        if data and not self.spool.offer(data):
            self._cast = Asciicast(*self._size)  # The next page that gets through is whole.

    def close(self) -> None:
        self.spool.offer(self._cast.end(time.monotonic() - self._began_s))


class Capture:
    def __init__(self) -> None:
        self.cast: _Cast | None = None
        self._closing: list[Spool] = []
        self._names: set[str] = set()

    def target(self, frame: Frame, suffix: str) -> Target:
        """In the working directory. The clock is ours, so that no earlier run has used the name."""
        host = re.sub(r"[^A-Za-z0-9_-]+", "_", frame.sample.host.partition(".")[0])[:32]
        stem = f"vmtop-{host}-{time.strftime('%Y%m%d-%H%M%S')}"
        name, number = stem + suffix, 1
        while name in self._names:
            number += 1
            name = f"{stem}-{number}{suffix}"
        self._names.add(name)
        return Target(name)

    def screenshot(self, frame: Frame, page: Block, look: Look) -> None:
        self.save(frame, ".svg", draw_page(page, look))

    def save(self, frame: Frame, suffix: str, text: str) -> None:
        spool = Spool(Target(self.target(frame, suffix).path, whole=True))
        spool.offer(text.encode())
        self.close_later(spool)

    def toggle_cast(self, frame: Frame, page: Block) -> None:
        if self.cast:
            self._stop_cast(self.cast)
        else:
            self.cast = _Cast(self.target(frame, ".cast"), frame, page)

    def _stop_cast(self, cast: _Cast) -> None:
        self.cast = None
        cast.close()
        self.close_later(cast.spool)

    def close_later(self, spool: Spool) -> None:
        spool.close()
        self._closing.append(spool)

    @property
    def busy(self) -> bool:
        return bool(self._closing)

    def news(self) -> str:
        """What has become of a file since the last call."""
        if self.cast and self.cast.spool.error:
            self._stop_cast(self.cast)
        if spool := next((each for each in self._closing if each.done), None):
            self._closing.remove(spool)
            return spool.error or f"Saved {spool.path}"
        return ""

    def finish(self) -> list[str]:
        """At exit. Returns what is to be said of each file that was still open."""
        if self.cast:
            self._stop_cast(self.cast)
        lines = []
        for spool in self._closing:
            try:
                spool.finish()
                lines.append(f"saved {spool.path}")
            except VmtopError as error:
                lines.append(str(error))
        return lines
