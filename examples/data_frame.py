"""Loads the `vms` table of a recording into a pandas data frame, and prints each VM's means.

Usage: python examples/data_frame.py RECORDING
"""

import sys

import pandas as pd

import vmtop


def load_table(path: str, table: str) -> pd.DataFrame:
    """Returns a row for each row of the table in each frame, with the frame's time in UTC."""
    recording = vmtop.open_recording(path)
    rows = [{"time": frame.time, **row} for frame in recording for row in frame.tables[table]]
    for warning in recording.warnings:
        print(warning, file=sys.stderr)
    data = pd.DataFrame(rows)
    if rows:
        data["time"] = pd.to_datetime(data["time"], utc=True)
    return data


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        vms = load_table(sys.argv[1], "vms")
    except vmtop.VmtopError as error:
        sys.exit(str(error))
    if vms.empty:
        sys.exit("the recording has no VMs")
    # Two VMs can have the same name, so group by key too. mean() skips unknown values.
    means = vms.groupby(["name", "key"])[["cpu_pct", "steal_pct", "await_ms"]].mean()
    print(means.astype(float).round(2).to_string())
