"""Fuzzes each parser and the key handling. Prints the first seed for each line that fails."""

import argparse
import sys
import time
import traceback

from tests.support.fuzz.targets import TARGETS, try_seed


def main() -> int:
    targets = {target.__name__: target for target in TARGETS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=targets)
    parser.add_argument("--seconds", type=float, default=120, help="for each target")
    arguments, locations = parser.parse_args(), set()
    for name in arguments.only or targets:
        end_s, seed, failures = time.monotonic() + arguments.seconds, 0, 0
        while time.monotonic() < end_s:
            try:
                try_seed(targets[name], seed)
            except Exception as error:
                frame, failures = traceback.extract_tb(error.__traceback__)[-1], failures + 1
                if (location := (frame.filename, frame.lineno, type(error))) not in locations:
                    locations.add(location)
                    print(f"  seed {seed}: {frame.filename}:{frame.lineno}: {error!r:.150}")
            seed += 1
        print(f"{name}: {seed:,} inputs, {failures} failures", flush=True)
    return 1 if locations else 0


if __name__ == "__main__":
    sys.exit(main())
