"""The feed's status, as the title line, the timeline and the footer show it."""

from dataclasses import dataclass

from vmtop.formatting import format_duration
from vmtop.playback.feed import Feed
from vmtop.recording.write_queue import WriteQueue
from vmtop.tui.drawing.lines import Line
from vmtop.tui.drawing.timeline import Timeline


@dataclass(frozen=True)
class Status:
    mode: Line
    alarm: str
    timeline: Timeline | None  # None while the screen is live.
    pressed: str
    stale_reason: str = ""  # Why live figures are out of date.


def read_status(feed: Feed, casting: bool, pressed: str) -> Status:
    live, player, timeline = feed.live, feed.player, None
    mode = _mode(feed)
    alarm = stale_reason = live.alarm if live and not player else ""
    if live and live.recorder:
        write_queue = live.recorder.write_queue
        alarm = alarm or recording_problem(write_queue)
        mode += [] if write_queue.error else [("  ● rec", "critical")]
    mode += [("  ● cast", "critical")] if casting else []
    if player:
        timeline = Timeline(
            player.first_us, player.position.time_us, feed.end_us, feed.timed_marks()
        )
    return Status(mode, alarm, timeline, pressed, stale_reason)


def recording_problem(write_queue: WriteQueue) -> str:
    if write_queue.error:
        return f"Recording has stopped: {write_queue.error}"
    stalled_s = write_queue.stalled_s
    return f"The recording's disk has not answered for {stalled_s:.0f} s" if stalled_s else ""


def _mode(feed: Feed) -> Line:
    live, player = feed.live, feed.player
    if live and not player:
        if live.alarm:
            return [("STALE", "critical bold")]
        return [("● LIVE", "ok bold"), (f" {live.interval_s:g}s", "dim")]
    pace = [(f"▸ {feed.speed:g}x", "ok bold")] if feed.playing else [("PAUSED", "warning bold")]
    if live and player:
        behind = format_duration((feed.end_us - player.position.time_us) / 1e6)
        return [*pace, (f" {behind} ago", "dim")]
    if feed.playing and feed.at_end:
        pace = [("at its end", "dim")]
    return [("DEMO RECORDING " if feed.is_demo else "REPLAY ", "memory bold"), *pace]
