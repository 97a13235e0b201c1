"""Draw the README's animation from the demo: `python -m scripts.animation`."""

from collections.abc import Iterator

from scripts.reference import DOCS
from vmtop.cli.recordings import DEMO
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording
from vmtop.themes.styles import Styles
from vmtop.tui import svg
from vmtop.tui.dashboard import Dashboard
from vmtop.tui.drawing.lines import Block

COLUMNS, ROWS = 112, 32
FRAME_S = 0.9
START_S, STEP_S = 50, 2
TOUR = (("", 4), ("!", 4), ("enter", 3), ("escape 6", 2), ("1", 8), ("5", 3))


def pages(styles: Styles) -> Iterator[Block]:
    feed = Feed(FileRecording(str(DEMO)))
    feed.is_demo = True
    dashboard = Dashboard(feed, styles)
    time_us = feed.recording.segments[0].first_us + START_S * 10**6
    for keys, frames in TOUR:
        for key in keys.split():
            dashboard.draw(COLUMNS, ROWS)
            dashboard.press(key)
        for _ in range(frames):
            feed.seek(time_us)
            feed.settle()
            feed.playing, feed.speed = True, STEP_S
            yield dashboard.draw(COLUMNS, ROWS)
            time_us += STEP_S * 10**6


def animation() -> str:
    """Frames side by side, scrolled by CSS. A viewer without animation shows the first."""
    styles, width = Styles("dark"), COLUMNS * svg.CELL_WIDTH + 2 * svg.MARGIN
    lines: dict[str, int] = {}
    frames = []
    for number, page in enumerate(pages(styles)):
        drawn = ("".join(svg.draw_line(styles.segments(line), 0, styles.palette)) for line in page)
        uses = "".join(
            f'<use href="#l{lines.setdefault(line, len(lines))}" y="{y * svg.CELL_HEIGHT}"/>'
            for y, line in enumerate(drawn)
        )
        frames.append(f'<g transform="translate({number * width})">{uses}</g>')
    slide = f"@keyframes slide{{to{{transform:translateX(-{len(frames) * width}px)}}}}"
    timing = f"#film{{animation:slide {len(frames) * FRAME_S:g}s steps({len(frames)}) infinite}}"
    body = [f"<style>{slide}{timing}</style><defs>"]
    body += [f'<g id="l{number}">{line}</g>' for line, number in lines.items()]
    body += ['</defs><g id="film">', *frames, "</g>"]
    return svg.frame_svg("\n".join(body), COLUMNS, ROWS, styles.palette)


if __name__ == "__main__":
    (DOCS / "images/demo.svg").write_text(animation())
