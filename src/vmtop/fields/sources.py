from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import MILLISECONDS, TEXT

# fmt: off
SOURCES = Table("sources", "Sources", "One row for each source, and one for the outcome of those that count exits.", sort="name", fields=(
    Field("name", "SOURCE", TEXT, 0, "The source's name.", width=9),
    Field("status", "STATUS", TEXT, 0, "`ok`, `partial`, `stale`, `denied`, `missing`, `unused`, `error` or `starting`.", width=8, judge=limits.judge_status),
    Field("cost_ms", "TOOK", MILLISECONDS, 2, "How long its last reading took, waiting included."),
    Field("detail", "DETAIL", TEXT, 0, "What it gives, or why it does not.", width=30),
    Field("fix", "FIX", TEXT, 1, "What would make it work.", width=40),
))
# fmt: on
