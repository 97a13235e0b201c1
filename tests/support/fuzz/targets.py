"""The fuzz targets, and how many seeds the unit tests try. benchmarks/fuzz.py tries more."""

import random
import tempfile
from pathlib import Path

from tests.support.fuzz import memory, parsers, recordings

TARGETS = {
    parsers.command_lines: 300,
    parsers.proc_files: 150,
    parsers.trace_lines: 150,
    parsers.kernel_messages: 60,
    parsers.netlink_messages: 1000,
    parsers.qmp: 150,
    memory.memory_files: 15,
    recordings.recordings: 40,
    recordings.keys: 3,
}


def try_seed(target, seed):
    with tempfile.TemporaryDirectory() as directory:
        try:
            target(random.Random(seed), Path(directory))
        except Exception as error:
            error.add_note(f"{target.__name__}, seed {seed}")
            raise
