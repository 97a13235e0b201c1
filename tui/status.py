"""What the edges of the screen say of the feed."""

from dataclasses import dataclass

from vmtop.recording.spool import Spool
from vmtop.sample.spell import spell_duration
from vmtop.sources.feed import Feed
from vmtop.tui.screens.timeline import Timeline
from vmtop.tui.widgets.lines import Line


@dataclass(frozen=True)
class Status:
    mode: Line
    alarm: str
    timeline: Timeline | None  # None while the screen shows now.
    pressed: str
    silence: str = ""  # Why the figures are not those of now.


def read_status(feed: Feed, casting: bool, pressed: str) -> Status:
    live, player, timeline = feed.live, feed.player, None
    mode = _mode(feed)
    alarm = silence = live.alarm if live and not player else ""
    if live and live.recorder:
        spool = live.recorder.spool
        alarm = alarm or recording_trouble(spool)
        mode += [] if spool.error else [("  ● rec", "critical")]
    mode += [("  ● cast", "critical")] if casting else []
    if player:
        timeline = Timeline(player.first_us, player.moment.time_us, feed.end_us, feed.pins())
    return Status(mode, alarm, timeline, pressed, silence)


def recording_trouble(spool: Spool) -> str:
    if spool.error:
        return f"Recording has stopped: {spool.error}"
    stalled_s = spool.stalled_s
    return f"The recording's disk has not answered for {stalled_s:.0f} s" if stalled_s else ""


def _mode(feed: Feed) -> Line:
    live, player = feed.live, feed.player
    if live and not player:
        if live.alarm:
            return [("STALE", "critical bold")]
        return [("● LIVE", "ok bold"), (f" {live.interval_s:g}s", "dim")]
    pace = [(f"▸ {feed.speed:g}x", "ok bold")] if feed.playing else [("PAUSED", "warning bold")]
    if live and player:
        behind = spell_duration((feed.end_us - player.moment.time_us) / 1e6)
        return [*pace, (f" {behind} ago", "dim")]
    if feed.playing and feed.at_end:
        pace = [("at its end", "dim")]
    return [("DEMO RECORDING " if feed.is_demo else "REPLAY ", "memory bold"), *pace]
