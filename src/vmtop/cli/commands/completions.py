"""`vmtop completions`: generates shell completions from the parser."""

from argparse import ArgumentParser, Namespace

from vmtop.cli.output import write
from vmtop.themes.names import THEME_NAMES

SUMMARY = "print the completions for a shell"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", type=str.lower, choices=("bash", "zsh", "fish"))


def run(arguments: Namespace) -> int:
    import shtab

    from vmtop.cli.parser import make_parser, walk_parsers
    from vmtop.fields.tables import TABLES

    paths = dict.fromkeys(("FILE", "OUT", "OTHER", "SOCKET"), shtab.FILE) | {"DIR": shtab.DIRECTORY}
    parser = make_parser()
    for action in (action for command in walk_parsers(parser) for action in command._actions):
        action.choices = {"tables": [*TABLES], "theme": THEME_NAMES}.get(
            action.dest, action.choices
        )
        action.help = (action.help or "").replace("TABLES ", "")
        if action.metavar in paths:
            vars(action)["complete"] = paths[str(action.metavar)]
    write(shtab.complete(parser, arguments.shell) + "\n")
    return 0
