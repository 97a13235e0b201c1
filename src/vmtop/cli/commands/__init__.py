"""One module for each command, named after it.

The parser imports all of these modules at start-up, so each imports its heavy dependencies inside
`run`. A module has:

- `SUMMARY`: its line in `vmtop --help`.
- `add_arguments(parser)`: declares its options.
- `run(arguments)`: runs it and returns the exit status.
- Optionally `find_conflict(arguments)`: the usage error for options that do not go together, or "".
- Optionally `USAGE_ERROR`: the exit status of a usage error, if that is not 2.
"""

import importlib
from types import ModuleType

DEFAULT = "dashboard"  # Runs when no command is given; it has no name on the command line.

# In the order of `vmtop --help`.
NAMES = (
    "dump",
    "doctor",
    "record",
    "service",
    "replay",
    "demo",
    "cut",
    "cast",
    "profile",
    "trace",
    "check",
    "report",
    "diff",
    "probe",
    "serve",
    "manual",
    "completions",
    "agent",
)


def load(name: str | None) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name or DEFAULT}")
