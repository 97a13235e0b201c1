from datetime import datetime

import pytest

from vmtop.errors import VmtopError
from vmtop.recording.times import parse_duration, parse_when


def us(text):
    return round(datetime.fromisoformat(f"2027-01-{text}+09:00").timestamp() * 1e6)


@pytest.mark.parametrize(
    ("text", "expected_time"),
    [
        ("03:12", "16T03:12"),
        ("3:12:44", "16T03:12:44"),
        ("23:50", "15T23:50"),
        ("18:12 utc", "16T03:12"),
        (" -10m ", "16T00:50"),
        ("−1h30m", "15T23:30"),
        ("+90 seconds", "16T01:01:30"),
        ("2027-01-16 02:00", "16T02:00"),
        ("2027-01-15t17:00:00.250z", "16T02:00:00.250"),
        ("2027-01-15T18:00+01:00", "16T02:00"),
        ("2027-01-15 18:00:00 +0100", "16T02:00"),
        ("2027/1/16 2:00", "16T02:00"),
        ("20270116020000", "16T02:00"),
        ("20270116", "16T00:00"),
        ("1800032400", "16T02:00"),
        ("@1800032400", "16T02:00"),
        ("1800032400.25", "16T02:00:00.250"),
        ("1800032400250", "16T02:00:00.250"),
        ("1800032400250000", "16T02:00:00.250"),
        ("1800032400250000000", "16T02:00:00.250"),
        ("-1,5h", "15T23:30"),
        ("10 min ago", "16T00:50"),
    ],
)
def test_a_time_is_in_the_hosts_zone_and_on_a_day_of_the_recording(text, expected_time):
    found = parse_when(text).resolve(us("16T01:00"), us("15T22:00"), us("16T04:00"), 9 * 3600)
    assert found == us(expected_time)


@pytest.mark.parametrize(
    "text", ["", "soon", "25:00", "10m", "-10", "-5ms", "01/02/2027", "-999999999w"]
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(VmtopError, match="is not a time; try 03:12"):
        parse_when(text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("01/02/2027 03:12", "put the year first"),
        ("3:12 pm", "24-hour clock"),
        ("2027-01-15 03:12:00 CST", "A zone's name is ambiguous"),
        ("10m", "needs a sign"),
    ],
)
def test_an_ambiguous_time_says_why(text, words):
    with pytest.raises(VmtopError, match=words):
        parse_when(text)


def test_durations():
    assert list(map(parse_duration, ("7d", "1.5h", "2 days 1min"))) == [604800, 5400, 172860]
