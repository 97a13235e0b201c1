"""Explains TOML syntax errors. tomllib reports only where parsing stopped."""

import re
import tomllib
import unicodedata

_POSITION = re.compile(r"(.*) \(at (?:line (\d+), column (\d+)|end of document)\)")
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|(#.*)""")
_CURLY_QUOTES = "“”„‟‘’‚«»＂"

# Matched against a line whose strings are emptied and whose comment is cut to its #.
# The first match wins.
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
    """Return the line number of the mistake and its description."""
    lines, position = text.rstrip().split("\n"), _POSITION.fullmatch(str(error))
    reason = position[1] if position else str(error)
    number = min(int(position[2]), len(lines)) if position and position[2] else len(lines)
    opened: list[int] = []
    for earlier, line in enumerate(lines[: number - 1], 1):
        code = _code_of(line)
        if len(re.findall("[\"']", code.replace('""', ""))) == 1:  # tomllib continues past a '.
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
