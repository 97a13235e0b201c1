"""Fields of findings, and of the checks that could not be made."""

from vmtop.fields import limits
from vmtop.fields.field import Field, Table
from vmtop.fields.units import SECONDS, TEXT

# fmt: off
FINDINGS = Table("findings", "Findings", "One row for each diagnosed problem, worst first.", sort="", fields=(
    Field("kind", "KIND", TEXT, 0, "The kind of problem.", width=16),
    Field("severity", "SEVERITY", TEXT, 4, "`critical`, `warning`, or `info` for what harms no VM and is worth knowing.", width=8, judge=limits.judge_severity),
    Field("victim", "VICTIM", TEXT, 0, "The VM that is affected most.", width=18, key_id="victim_key"),
    Field("culprit", "CULPRIT", TEXT, 0, "The VM or process that causes the problem. Unknown if there is no evidence.", width=18, key_id="culprit_key"),
    Field("duration_s", "FOR", SECONDS, 1, "How long the problem has lasted since vmtop first saw it, including the breaks between its bursts.", width=6),
    Field("summary", "SUMMARY", TEXT, 3, "What is wrong, in a sentence or two.", width=20),
    Field("evidence", "EVIDENCE", TEXT, 9, "The figures that support the finding.", width=40),
    Field("advice", "ADVICE", TEXT, 9, "The suggested next step.", width=40),
    Field("command", "COMMAND", TEXT, 9, "The next step as a shell command. vmtop never runs it.", width=40),
    Field("all_victims", "VICTIMS", TEXT, 9, "All the VMs that are affected, worst first.", width=30),
    Field("all_culprits", "CULPRITS", TEXT, 9, "All the VMs or processes that cause the problem.", width=30),
    Field("period_s", "EVERY", SECONDS, 9, "The period of a problem that comes in regular bursts.", width=6),
    Field("undo", "UNDO", TEXT, 9, "The shell command that takes back what `command` changes. Unknown if there is nothing to take back.", width=40),
))

UNCHECKED = Table("unchecked", "Not checked", "One row for each group of checks that could not be made, for the whole host or for some VMs.", sort="", fields=(
    Field("kinds", "CHECKS", TEXT, 0, "The kinds of finding that may be missed.", width=26),
    Field("lacks", "LACKS", TEXT, 0, "The source that these checks need, and why it is unavailable.", width=40, former_title="BECAUSE"),
    Field("vms", "VMS", TEXT, 1, "The VMs that were not checked. Unknown if the whole host was not.", width=24),
    Field("fix", "FIX", TEXT, 2, "How to make the source available.", width=30),
))
# fmt: on
