#!/usr/bin/python3 -P
"""Runs in the nested host as `vmtop`, with time limits that allow for an emulated CPU.

There a tick takes seconds, so with its own limits the agent would call most sources stale.
"""

import sys

from vmtop.collectors import base

base.STALE_AFTER_NS = 7 * 10**9  # First, because other modules import it by name.

from vmtop.cli.main import main  # noqa: E402
from vmtop.collectors import scheduler  # noqa: E402
from vmtop.collectors.monitors import collector as monitors  # noqa: E402
from vmtop.collectors.monitors.qmp import collector as qmp  # noqa: E402
from vmtop.collectors.storage import space  # noqa: E402
from vmtop.collectors.storage.pools import child_queries  # noqa: E402
from vmtop.collectors.system import blocking_calls, process_walk  # noqa: E402

if __name__ == "__main__":
    sys.setswitchinterval(0.1)
    blocking_calls.ADD_THREAD_AFTER_S = 1
    scheduler.HEAD_START_S, scheduler.GRACE_S, scheduler.WARM_UP_S = 2, 5, 20
    monitors.WAIT_S, qmp.DEADLINE_S = 3, 10
    process_walk.STUCK_AFTER_S = space.HUNG_AFTER_S = child_queries.HUNG_AFTER_S = 7
    sys.exit(main())
