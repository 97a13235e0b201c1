"""The kinds of findings about CPUs."""

from vmtop.diagnosis.kinds import SLOWLY_IF_MILD, Kind

KINDS = {
    "cpu-starved": Kind(("threads",), SLOWLY_IF_MILD, ("iothread-starved", "net-drops")),
    "cpu-quota": Kind(
        ("resources",), explains=("cpu-starved", "iothread-starved", "net-drops"), is_limit=True
    ),
}
