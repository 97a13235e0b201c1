"""The kinds and rules of KVM."""

from vmtop.diagnosis.kinds import Kind, Rule
from vmtop.diagnosis.kvm import exit_storms

KINDS = {"exit-storm": Kind(("exits",))}
RULES: tuple[Rule, ...] = (exit_storms.exit_storms,)
