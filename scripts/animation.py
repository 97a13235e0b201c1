"""Draw the README's animation from the demo: `python -m scripts.animation`."""

from textual.pilot import Pilot

from scripts.reference import DOCS
from vmtop.cli.recordings import DEMO
from vmtop.config.config import Config
from vmtop.playback.feed import Feed
from vmtop.recording.files import FileRecording
from vmtop.themes.styles import Styles
from vmtop.tui import svg
from vmtop.tui.app import VmtopApp
from vmtop.tui.headless import run_headless, settled_page
from vmtop.tui.page import Page
from vmtop.tui.screens.host import HostScreen
from vmtop.tui.state import ViewState

COLUMNS, ROWS = 112, 32
FRAME_S = 0.9
STEP_S = 2
# Keys, and the seconds of the demo that are shown after them.
TOUR = (
    ("", range(50, 58, STEP_S)),
    ("!", range(58, 66, STEP_S)),
    ("enter", range(66, 70, STEP_S)),
    ("escape 5", range(94, 100, STEP_S)),
    ("!", range(118, 124, STEP_S)),
    ("escape", range(130, 138, STEP_S)),
)


def pages(styles: Styles) -> list[Page]:
    feed, found = Feed(FileRecording(str(DEMO))), []
    feed.is_demo = True
    screen = HostScreen(feed, ViewState(Config()))

    async def script(pilot: Pilot[object]) -> None:
        for keys, seconds in TOUR:
            await pilot.press(*keys.split())
            for second in seconds:
                feed.seek(feed.recording.segments[0].first_us + second * 10**6)
                feed.settle()
                feed.playing, feed.speed = True, STEP_S
                await screen.show()
                found.append(await settled_page(pilot))

    run_headless(VmtopApp(screen, styles, keeps_current=False), (COLUMNS, ROWS), script)
    return found


def animation() -> str:
    """Frames side by side, scrolled by CSS. A viewer without animation shows the first."""
    styles, width = Styles("dark"), COLUMNS * svg.CELL_WIDTH + 2 * svg.MARGIN
    lines: dict[str, int] = {}
    frames = []
    for number, page in enumerate(pages(styles)):
        drawn = ("".join(svg.draw_line(line.simplify(), 0, styles.palette)) for line in page)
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
