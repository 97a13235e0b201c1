"""Runs the app without a terminal, to draw pages of a recording."""

import asyncio
from collections.abc import Awaitable, Callable

from textual.pilot import Pilot
from textual.widget import Widget

from vmtop.errors import VmtopError
from vmtop.tui.app import VmtopApp
from vmtop.tui.page import Page, page_of

_MAX_ROUNDS = 20


async def settle(pilot: Pilot[object]) -> None:
    """Waits until no widget has work left and none moves any more."""
    app, before = pilot.app, None
    for _ in range(_MAX_ROUNDS):
        await pilot.pause(0)
        widgets = app.screen.walk_children(Widget, with_self=True)
        now = [(widget, widget.region) for widget in widgets]
        if now == before and not any(widget.message_queue_size for widget in widgets):
            break
        before = now


async def settled_page(pilot: Pilot[object]) -> Page:
    await settle(pilot)
    assert isinstance(pilot.app, VmtopApp)
    return page_of(pilot.app)


def run_headless(
    app: VmtopApp, size: tuple[int, int], script: Callable[[Pilot[object]], Awaitable[None]]
) -> None:
    """An error of the script is raised here, where Textual would print a traceback."""
    errors: list[Exception] = []

    async def run(pilot: Pilot[object]) -> None:
        try:
            await script(pilot)
        except Exception as error:
            errors.append(error)
        app.exit()

    with asyncio.Runner() as runner:
        # A signal's exception ends whichever task runs, and the loop would also log it.
        (loop := runner.get_loop()).set_exception_handler(lambda *_: None)
        # Runner.run would turn Ctrl-C into a cancellation, after which the pilot waits for 30 s.
        loop.run_until_complete(app.run_async(headless=True, size=size, auto_pilot=run))
    if app.return_code:
        raise VmtopError("the screen could not be drawn")
    if errors:
        raise errors[0]
