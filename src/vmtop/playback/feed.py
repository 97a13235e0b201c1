"""The position that the dashboard shows: live, or in a recording, paused or playing."""

import time
from collections.abc import Iterator, Sequence

from vmtop.errors import VmtopError
from vmtop.playback.live import Live
from vmtop.playback.player import Player
from vmtop.playback.position import Position
from vmtop.playback.replay import resolve
from vmtop.recording.index import Index, TimedMark
from vmtop.recording.marks import NOTE, encode_marks, make_mark
from vmtop.recording.recording import Recording
from vmtop.recording.times import When

SPEEDS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
SLICE_S = 0.015  # The longest stretch of background work, so that keys stay responsive.
FOLLOW_S = 0.25
IDLE_S = 1.0
INDEX_S = 0.5  # How long a key waits for the marks of a recording that it has just opened.
MAX_WAIT_S = 5.0  # Longer intervals of a recording are played as this long.


class Feed:
    def __init__(self, source: Live | Recording, vm_patterns: Sequence[str] = ()) -> None:
        self.live = source if isinstance(source, Live) else None
        self.recording = source.ring if isinstance(source, Live) else source
        self.index = Index(self.recording)
        self._own = self.recording, self.index  # While those are the flight recorder's.
        self.player = None if self.live else Player(self.recording, vm_patterns)
        self.playing, self.speed = True, 1.0
        self.is_demo = False
        self._vm_patterns = vm_patterns
        self._has_moved = False  # Whether the position has changed since the pause.
        self._stepped_s = self._refreshed_s = time.monotonic()
        self._filling: Iterator[None] = iter(())

    def set_on_screen(self, is_on_screen: bool) -> None:
        """A live host of a fleet keeps no charts while it is off screen."""
        if self.live:
            self.live.is_on_screen = is_on_screen
            self._filling = self.live.fill_bare_points() if is_on_screen else iter(())
        if self.player and is_on_screen:
            self.player.fill_bare_points()

    @property
    def position(self) -> Position | None:
        return self.player.position if self.player else self.live.now if self.live else None

    @property
    def first_us(self) -> int:
        return self.player.first_us if self.player else self.recording.segments[0].first_us

    @property
    def end_us(self) -> int:
        newest = self.live.now if self.live else self.position
        return max(self.index.end_us, newest.time_us if newest else 0)

    @property
    def at_end(self) -> bool:
        return self.player is None or self.player.peek() is None

    @property
    def has_flight_recorder(self) -> bool:
        return bool(self.live and self.live.earlier and self.live.earlier.is_found)

    def _rewind_into_flight_recorder(self) -> bool:
        """Goes on in its recording, from the same time. Returns False if that is not a change."""
        earlier = self.live.earlier if self.live else None
        if not (earlier and earlier.is_found) or self.recording is not self._own[0]:
            return False
        wall_us = self.recording.clock.wall_us(self._pause().position.time_us)
        self.recording = earlier.open()
        self.index = Index(self.recording)
        self.player = Player(self.recording, self._vm_patterns)
        self.player.seek(
            wall_us - self.recording.clock.wall_us(self.index.end_us) + self.index.end_us
        )
        return True

    def work(self) -> float:
        """Advances playback and does some background work. Returns the seconds to the next call."""
        now_s = time.monotonic()
        if now_s - self._refreshed_s >= IDLE_S:
            self._refreshed_s = now_s
            self.recording.refresh()
        wait_s = self._play(now_s) if self.playing else IDLE_S
        deadline_s = time.monotonic() + SLICE_S
        while self.player and self.player.work():
            if time.monotonic() > deadline_s:
                return 0
        for _ in self._filling:
            if time.monotonic() > deadline_s:
                return 0
        self.index.scan()
        while self.index.complete and self.player and self.player.correct():
            if time.monotonic() > deadline_s:
                return 0
        return wait_s if self.index.complete else 0

    def settle(self) -> None:
        """Fills in the history and the index now, for callers that have no event loop."""
        while self.player and self.player.work():
            pass
        self.index.scan()
        while not self.index.complete:
            self.index.scan()

    def _play(self, now_s: float) -> float:
        while player := self.player:
            if (ahead := player.peek()) is None:
                if self.live:
                    self.go_to_now()
                self._stepped_s = now_s - MAX_WAIT_S / self.speed  # The next sample is due at once.
                return FOLLOW_S
            due_s = self._stepped_s + wait_before(ahead[1].interval_s) / self.speed
            if due_s > now_s:
                return due_s - now_s
            player.step()
            self._stepped_s = due_s if now_s - due_s < FOLLOW_S else now_s
            if time.monotonic() > now_s + SLICE_S:
                return 0
        return IDLE_S

    def _pause(self) -> Player:
        if self.player is None:
            now = self.position
            if now is None or not now.time_us:
                raise VmtopError("there is no history yet")
            self.player = Player(self.recording, self._vm_patterns, now)
        self.playing, self._has_moved = False, True
        return self.player

    def toggle_pause(self) -> None:
        """Resuming returns to live after a plain pause, and plays on from there after a rewind."""
        if self.playing:
            was_now = self.player is None
            self._pause()
            self._has_moved = not was_now
        elif self._has_moved:
            self.playing, self._stepped_s = True, time.monotonic()
        else:
            self.go_to_now()

    def go_to_now(self) -> None:
        if self.live:
            self.player, (self.recording, self.index) = None, self._own
        elif self.player:
            self.recording.refresh()
            self.player.seek(next((s.time_us for s in self.recording.backwards()), self.end_us))
        self.playing = True

    def step(self, forward: bool) -> None:
        if forward and self.player is None:
            raise VmtopError("this is now; T steps back")
        player = self._pause()
        if forward and not player.step():
            if not self.live:
                raise VmtopError("this is the last sample")
            self.go_to_now()
        elif not forward:
            if player.position.time_us > player.first_us:
                player.seek(player.position.time_us - 1)
            elif not self._rewind_into_flight_recorder():
                raise VmtopError("this is the first sample")

    def seek(self, time_us: int) -> None:
        self._pause().seek(time_us)

    def move_to(self, time_us: int, max_steps: int) -> None:
        """Like `seek`, but steps if the time is only a little ahead, which keeps the history."""
        player = self._pause()
        for _ in range(max_steps):
            if max(time_us, player.first_us) < player.position.time_us:
                break
            if (ahead := player.peek()) is None or ahead[0].time_us > time_us:
                return
            player.step()
        player.seek(time_us)

    def go_to(self, when: When) -> None:
        """For a time outside the recording, moves to the nearer end and then raises."""
        player = self._pause()
        first_us, last_us = player.first_us, self.end_us
        time_us = resolve(self.recording, when, player.position.time_us, first_us, last_us)
        is_inside = first_us <= time_us + when.spread_us and time_us <= last_us
        if not is_inside and self._rewind_into_flight_recorder():
            self.go_to(when)
            return
        player.seek(min(time_us + when.spread_us, last_us))
        if time_us + when.spread_us < first_us:
            raise VmtopError(f"{when.text} is before the first sample")
        if time_us > last_us:
            raise VmtopError(f"{when.text} is after the last sample")

    def change_speed(self, faster: bool) -> None:
        self.speed = next_speed(self.speed, faster)

    def timed_marks(self) -> list[TimedMark]:
        """The timeline's marks, except those of VMs that --vm hides."""
        position, timed_marks = self.position, self.index.marks
        if position is None or not self._vm_patterns:
            return timed_marks
        return [timed for timed in timed_marks if position.frame.shows_vm(timed.mark.vm)]

    def go_to_pin(self, forward: bool) -> None:
        position = self.position
        here_us = position.time_us if position else 0
        first_us = self.recording.segments[0].first_us if self.recording.segments else 0
        times = [
            timed.time_us
            for timed in self.timed_marks()
            if timed.time_us >= first_us and timed.rank >= 0
        ]
        beyond = [t for t in times if (t > here_us if forward else t < here_us)]
        for time_us in beyond if forward else reversed(beyond):
            self.seek(time_us)
            # A note may lie between two samples, so the seek may not have moved.
            if self.position and self.position.time_us != here_us:
                return
        if not forward and self._rewind_into_flight_recorder():
            deadline_s = time.monotonic() + INDEX_S
            while not self.index.complete and time.monotonic() < deadline_s:
                self.index.scan()
            self.go_to_pin(forward)
            return
        reading = "" if self.index.complete else " so far"
        raise VmtopError(f"no {'later' if forward else 'earlier'} event{reading}")

    def add_note(self, time_us: int, text: str) -> None:
        """Raises if the note cannot be saved; it is still shown until vmtop exits."""
        mark = make_mark(NOTE, text)
        self.index.add([TimedMark(time_us, mark, time_us)])
        try:
            if self.live and self.recording is self.live.ring:
                self.live.add_marks(encode_marks(time_us, [mark]))
            elif not self.is_demo:
                self.recording.append(encode_marks(time_us, [mark]))
        except OSError as error:
            raise VmtopError(f"the note is not saved: {error.strerror}") from error


def next_speed(speed: float, faster: bool) -> float:
    speeds = [each for each in SPEEDS if (each > speed if faster else each < speed)]
    return (min if faster else max)(speeds, default=speed)


def wait_before(interval_s: float | None) -> float:
    """The playback delay before a frame, in seconds. A gap in the recording takes 1 s."""
    return min(interval_s or 1.0, MAX_WAIT_S)
