from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import SECONDS, TEXT

# fmt: off
FINDINGS = Table("findings", "Findings", "One row for each thing that is wrong, worst first.", sort="", fields=(
    Field("kind", "KIND", TEXT, 0, "What sort of trouble it is.", width=16),
    Field("severity", "SEVERITY", TEXT, 4, "`warning` or `critical`.", width=8, judge=limits.judge_severity),
    Field("victim", "VICTIM", TEXT, 0, "The VM that suffers most.", width=18, key_id="victim_key"),
    Field("culprit", "CULPRIT", TEXT, 0, "The VM or process that causes it. Unknown without evidence.", width=18, key_id="culprit_key"),
    Field("duration_s", "FOR", SECONDS, 1, "How long it has lasted, as far back as 120 samples.", width=6),
    Field("summary", "SUMMARY", TEXT, 3, "What is wrong, in a sentence or two.", width=20),
    Field("evidence", "EVIDENCE", TEXT, 9, "The figures behind it.", width=40),
    Field("advice", "ADVICE", TEXT, 9, "The next step.", width=40),
    Field("command", "COMMAND", TEXT, 9, "That step as a command. vmtop never runs it.", width=40),
))

UNCHECKED = Table("unchecked", "Not checked", "One row for each group of checks that could not be made, or not for every VM.", sort="", fields=(
    Field("kinds", "CHECKS", TEXT, 0, "The kinds of finding that may be missed.", width=26),
    Field("lacks", "BECAUSE", TEXT, 0, "The source that is lacking, and why.", width=40),
    Field("vms", "VMS", TEXT, 1, "The VMs that lack these checks. Unknown if the whole host does.", width=24),
    Field("fix", "FIX", TEXT, 2, "What would make it work.", width=30),
))
# fmt: on
