"""Write the pages of the manual that come from the field tables and the key map."""

from pathlib import Path

from vmtop.export.prometheus import METRICS
from vmtop.fields.field import Field, Limits
from vmtop.fields.tables import TABLES
from vmtop.tui.keys import KEYS

DOCS = Path(__file__).parents[1] / "docs"
_NOTICE = "<!-- Made by `make docs`. Edit {}, not this page. -->\n"
_METRICS = """# Metrics

Every table of `vmtop dump`, and every column on screen. Δ is the growth of a counter between two
readings of its source, and Δt the time between them. Unknown is `-` on screen, `null` in JSON and
empty in CSV. On screen, K, M and G are powers of 1024 for bytes, and k and M powers of 1000 for
counts. "Marked from" gives the values at which a row gets `~` and `!`.
"""


def _marks(field: Field) -> str:
    if not isinstance(field.judge, Limits):
        return ""
    limits = (field.judge.warning, field.judge.critical)
    return " / ".join(f"{limit:,.0f}" for limit in limits if limit != float("inf"))


def metrics_page() -> str:
    lines = [_NOTICE.format("src/vmtop/fields"), _METRICS]
    for table in TABLES.values():
        lines += [f"## {table.id}\n", f"{table.help}\n"]
        lines += ["| Field | Column | Unit | Meaning | Formula | Marked from |", "|---" * 6 + "|"]
        lines += [
            f"| `{f.id}` | {f.title} | {f.unit.name} | {f.help} | {f.formula} | {_marks(f)} |"
            for f in table.fields
        ]
        lines += [
            f"| `{f.key_id}` | | | The [key](vms.md#names-and-keys) of the VM in `{f.id}`. | | |"
            for f in table.naming_vms
        ]
        lines.append("")
    return "\n".join(lines)


def keys_page() -> str:
    lines = [_NOTICE.format("tui/keys.py"), "# Keys\n", "| Keys | Action |", "|---|---|"]
    return "\n".join([*lines, *(f"| `{key.label}` | {key.help} |" for key in KEYS), ""])


def prometheus_page() -> str:
    text = (DOCS / "prometheus.md").read_text().partition("| Metric |")[0]
    rows = (f"| `vmtop_{name}` | {' | '.join(parts)} |\n" for name, parts in METRICS.items())
    return f"{text}| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n{''.join(rows)}"


PAGES = {"metrics.md": metrics_page, "keys.md": keys_page, "prometheus.md": prometheus_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page())
