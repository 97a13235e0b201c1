"""The man page and the completions, in the programs that read them."""

import os

from tests.lab.core import run, vmtop
from tests.lab.needs import need
from vmtop.cli.parser import make_parser
from vmtop.tui.keys import KEYS


def test_man_renders_every_command_and_key():
    need("groff")
    page = vmtop("manual").stdout
    render = ("groff", "-man", "-ww", "-Tutf8", "-P-cbou", "-rLL=300n")
    text = run(
        "sh", "-c", '"$@" 2>&1', "sh", *render, input=page, env=os.environ | {"LANG": "C.UTF-8"}
    )
    assert "warning" not in text
    assert all(f"vmtop {command}" in text for command in make_parser().commands)
    assert all(key.help[:12] in text for key in KEYS)


def test_bash_completes_commands_options_and_values(tmp_path):
    (script := tmp_path / "completions").write_text(vmtop("completions", "bash").stdout)

    def complete(*words):
        setup = f". {script}; COMP_WORDS=(vmtop {' '.join(words)}); COMP_CWORD={len(words)}"
        return run("bash", "-c", f'{setup}; _shtab_vmtop; echo "${{COMPREPLY[@]}}"').split()

    assert complete("rep") == ["replay", "report"]
    assert complete("dump", "--for") == ["--format"]
    assert complete("dump", "vm_d") == ["vm_disks"]
    assert complete("--theme", "li") == ["light"]
