"""What the host tier saved of real hosts, for the unit tier to replay."""

import json
import os
from pathlib import Path

import vmtop
from tests.support.watch import Frame

FIXTURES = Path(__file__).parents[1] / "fixtures/hosts"


def unpack(name, root):
    """Write the files of a capture below `root`, for `HostFs(root)` or `--root`."""
    for path, content in json.loads((FIXTURES / f"{name}.json").read_text()).items():
        file = Path(root, path.lstrip("/"))
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            file.write_bytes(os.fsencode(content))
        elif "link" in content:
            file.unlink(missing_ok=True)
            file.symlink_to(content["link"])
        else:
            file.mkdir(exist_ok=True)
    return str(root)


def frames(recording):
    """The frames of a saved recording by name, or of a path, as `dump --format json` has them."""
    path = FIXTURES / f"{recording}.vmtop" if isinstance(recording, str) else recording
    return [Frame(frame.tables) for frame in vmtop.open_recording(path)]


def amount_of(recording, table, field):
    """What a rate in a table's first row adds up to over a recording."""
    rows = ((f.tables[table], f.interval_s) for f in vmtop.open_recording(recording))
    return sum((found[0][field] or 0) * seconds for found, seconds in rows if found)
