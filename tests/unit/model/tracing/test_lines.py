from msgspec.structs import replace

from tests.support.samples import probed_host
from vmtop.model.frame import Model


def test_the_lines_of_a_trace_that_lags_are_shown_once():
    model, late = Model(), {"trace": probed_host(2).sources["trace"]}
    model.advance(probed_host(1))
    samples = (replace(s, sources=s.sources | late) for s in map(probed_host, range(2, 40)))
    assert [len(model.advance(each).trace) for each in samples] == [3] + [0] * 37
