"""Says why a file is not TOML. tomllib tells only where it gave up."""

import re
import tomllib
import unicodedata

_PLACE = re.compile(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)")
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|(#.*)""")
_CURLY_QUOTES = "“”„‟‘’‚«»＂"

# For a line with its strings emptied and its comment cut to the #. The first that matches is taken.
_CAUSES = {
    r"^\s*```": "this is the fence of a Markdown code block; delete it",
    r"^\s*(;|//)": "a comment begins with #",
    r"^\s*[\w.-]+\s*:": "write key = value, with = and not :",
    r"""^(?:[^"']|"")*["'](?!")[^"]*$""": "a quote is not closed",
    r"=\s*#": 'the value is missing. # begins a comment, so a colour needs quotes: "#6cb6ff"',
    r"=\s*$": "the value is missing",
    r"=\s*\d+,\d+\s*#?$": "a decimal takes a point, as in 0.5, and a list brackets, as in [5, 20]",
    r"[=\[,]\s*\.\d": "a decimal needs a digit before its point, as in 0.5",
    r"[=\[,]\s*[\d.]+\s*[A-Za-z%]": 'a number with a unit needs quotes, as in "2s"',
    r'""\s*""': "a comma is missing between two items",
    r'=\s*""\s*,': 'a list needs brackets, as in ["a", "b"]',
    r"=(?:.*[\[,])?\s*[A-Za-z/~]": 'text needs quotes, as in "dark"',
    r"^\s*--?\w": "this is a command-line option; here, write key = value",
}


def _code_of(line: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda match: "#" if match[1] else '""', line)


def _odd_character(code: str) -> str:
    odd = next((each for each in code if not (" " <= each <= "~" or each == "\t")), "")
    if not odd or (odd.isalpha() and "=" in code.partition(odd)[0]):
        return ""
    if odd in _CURLY_QUOTES:
        return f'{odd} is a typographic quote; type a straight one, "'
    name = unicodedata.name(odd, "control character").lower()
    return f"it has a {name} (U+{ord(odd):04X}) outside quotes; type the line again"


def _cause(reason: str, line: str) -> str:
    code = _code_of(line)
    if reason.startswith(("Cannot overwrite", "Cannot declare", "Cannot redefine")):
        return f"{line.partition('=')[0].partition('#')[0].strip()} is given twice"
    if "Unescaped" in reason or "hex value" in reason:
        return "a backslash in double quotes begins an escape; use single quotes"
    causes = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, code))
    return _odd_character(code) or next(causes, "")


def explain(error: tomllib.TOMLDecodeError, text: str) -> tuple[int, str]:
    """The number of the line that has the mistake, and what it is."""
    lines, place = text.rstrip().split("\n"), _PLACE.fullmatch(str(error))
    reason = place[1] if place else str(error)
    number = min(int(place[2]), len(lines)) if place and place[2] else len(lines)
    opened: list[int] = []
    for earlier, line in enumerate(lines[: number - 1], 1):
        code = _code_of(line)
        if len(re.findall("[\"']", code.replace('""', ""))) == 1:  # tomllib reads on past a '.
            return earlier, "a quote is not closed"
        opened += [earlier] * code.count("[")
        del opened[len(opened) - code.count("]") :]
    line = lines[number - 1]
    if opened and re.match(r"\s*(\[|[\w.-]+\s*=)", line):
        return opened[0], "the list that begins here has no closing ]"
    cause = _cause(reason, line[:1000])
    if not cause and reason == "Unclosed array":
        cause = "a comma or the closing ] is missing"
    return number, f"{reason}: {cause}" if cause else reason
