import gc
import random
import sys
from array import array

import pytest
from msgspec.structs import replace

from tests.support.samples import SECOND, busy_host, sample
from vmtop.model.frame import Model
from vmtop.model.history import CHARTED, History, make_point
from vmtop.model.tracing.latency import RUNQ
from vmtop.sample.trace import Latencies, RunqTrace, Trace, VmWaits


def host(tick, loads):
    """`loads` is each VM's share of a core. One that runs also waits for it, in its own way."""
    base = busy_host(tick, {name: tick * load for name, load in loads.items()})
    counts = {name: tick * round(load * 1000) for name, load in loads.items()}
    waits = {
        name: VmWaits(Latencies({40: n, 50: 2 * n}, None, False, n * 10**6), {}, {})
        for name, n in counts.items()
    }
    runq = RunqTrace(tick * SECOND, tick * SECOND, 0, waits)
    return replace(base, sources=base.sources | sample(tick, bpf=Trace(None, None, runq)).sources)


def history_of(hosts):
    model, points, frames = Model(), [], []
    for tick, loads in enumerate(hosts, 1):
        frames.append(model.advance(host(tick, loads)))
        points.append(make_point(tick, frames[-1], points[-1] if points else None))
    return History(points), frames[1:]


def size_of(root):
    sizes, waiting = {}, [root]
    while waiting:
        if id(each := waiting.pop()) not in sizes and not isinstance(each, type):
            sizes[id(each)] = sys.getsizeof(each)
            waiting += gc.get_referents(each)
    return sum(sizes.values())


@pytest.mark.parametrize("seed", range(3))
def test_each_row_keeps_its_own_past_while_others_come_go_and_change_places(seed):
    rng = random.Random(seed)
    loads = {f"vm-{n}": (n + 1) / 200 for n in range(140)}
    counts = [rng.choice([0, 3, 64, 65, 130, 130, 140]) for _ in range(12)]
    history, frames = history_of(dict(rng.sample(list(loads.items()), n)) for n in counts)

    for table, names in CHARTED.items():
        tables = [{row.key: row for row in getattr(frame, table)} for frame in frames]
        for key in list({key: None for rows in tables for key in rows})[::5]:
            for name in names:
                values = (getattr(rows.get(key), name, None) for rows in tables)
                wanted = [value and array("f", [value])[0] for value in values]
                assert history.series(table, key, name, 99) == wanted, (table, key, name)
    found = 0
    for subject in ((name, RUNQ) for name in loads):
        wanted = [getattr(f.distributions.get(subject), "distribution", None) for f in frames]
        assert history.distributions(subject, 99) == wanted
        assert history.distributions(subject, 2) == wanted[-2:]
        found += any(wanted)
    assert found > 100


def test_a_thousand_vms_that_stay_as_they_are_take_little_beside_one_that_comes_and_goes():
    loads = {f"vm-{n}": 0 for n in range(1000)}
    points = history_of({f"brief-{tick}": 0.5} | loads for tick in range(8))[0].points
    each = (size_of(points) - size_of(points[:3])) / len(points[3:])
    assert each < 16_000  # Their figures alone have over 50,000 bytes.
