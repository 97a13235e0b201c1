"""Fields of the status of each source."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import MILLISECONDS, TEXT

# fmt: off
SOURCES = Table("sources", "Sources", "One row for each source, plus one that summarizes the sources that count exits.", sort="name", fields=(
    Field("name", "SOURCE", TEXT, 0, "The source's name.", width=9),
    Field("status", "STATUS", TEXT, 0, "`ok`, `partial`, `stale`, `denied`, `missing`, `unused`, `error` or `starting`.", width=8, judge=limits.judge_status),
    Field("cost_ms", "TOOK", MILLISECONDS, 2, "How long the last reading took, including any waiting. An unused source keeps its first figure."),
    Field("detail", "DETAIL", TEXT, 0, "What the source provides, or why it does not work.", width=30),
    Field("fix", "FIX", TEXT, 1, "How to make the source work.", width=40),
))
# fmt: on
