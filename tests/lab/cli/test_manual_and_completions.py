"""The man page and the completions, in the programs that read them."""

import os

from tests.support.core import run, vmtop
from tests.support.needs import need
from tests.support.terminal import Terminal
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
    need("bash")
    (script := tmp_path / "completions").write_text(vmtop("completions", "bash").stdout)

    def complete(*words):
        setup = f". {script}; COMP_WORDS=(vmtop {' '.join(words)}); COMP_CWORD={len(words)}"
        return run("bash", "-c", f'{setup}; _shtab_vmtop; echo "${{COMPREPLY[@]}}"').split()

    assert complete("rep") == ["replay", "report"]
    assert complete("dump", "--for") == ["--format"]
    assert complete("dump", "vm_d") == ["vm_disks"]
    assert complete("--theme", "li") == ["light"]


def test_fish_completes_commands_options_and_values(tmp_path):
    need("fish")
    (script := tmp_path / "completions").write_text(vmtop("completions", "fish").stdout)

    def complete(line):
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        found = run("fish", "-c", f"source {script}; complete -C 'vmtop {line}'", env=env)
        return [each.split("\t")[0] for each in found.splitlines()]

    assert complete("rep") == ["replay", "report"]
    assert complete("dump --for") == ["--format"]
    assert complete("--theme li") == ["light"]


def test_zsh_completes_commands_options_and_values(lab):
    need("zsh")
    (lab.directory / "_vmtop").write_text(vmtop("completions", "zsh").stdout)
    setup = "fpath+=~; autoload compinit; compinit -u; PS1='ready> '"
    (lab.directory / ".zshrc").write_text(setup)
    env = {"PATH": os.environ["PATH"], "HOME": str(lab.directory), "TERM": "xterm"}
    terminal = Terminal(lab, "zsh", "--no-globalrcs", env=env)
    terminal.until("ready>")
    terminal.type("vmtop du\t--for\tjs\t")
    terminal.until("vmtop dump --format json")
    terminal.hang_up()  # A shell at its prompt ignores SIGTERM.
