"""Mutates well-formed text, bytes and trees in ways that commonly break parsers."""

import re

WORDS = [
    *(b"", b"0", b"-1", b"9" * 25, b"9" * 5000, b"1e999", b"nan", b"0x", b"1.5", b"1_0", b"true"),
    *(b"\xff\xfe", b"\0", b"\n", b"\r", b"\t", b" ", b",", b",,", b"=", b":", b"(", b")", b"/"),
    *(b"{", b"[" * 2000, b"null", b"{}", b"[]", b'"', b'"\\ud800"', b"\x1b]0;x\x07", b"x" * 9000),
    *("²".encode(), "٣".encode(), "数".encode(), "\u2028".encode(), b"../../..", b"\x85"),
    *(b"\\u0000", b"dev/\\u0000"),
]
VALUES = {
    int: [0, -1, 1, 511, 2**64 - 1, -(2**63), 2**53, None],
    float: [0.0, -1.0, 1e308, float("nan"), float("inf")],
    str: ["", "\x1b]0;x\x07", "x" * 5000, "\n", "\x00", "数" * 40, None],
}


def mutate_text(data, rng):
    for _ in range(rng.choice([1, 1, 2, 6])):
        tokens = [each.span() for each in re.finditer(rb"\d+|[A-Za-z]+|.", data, re.DOTALL)]
        start, end = rng.choice(tokens or [(0, 0)])
        word = rng.choice([*WORDS, data[slice(*rng.choice(tokens or [(0, 0)]))] * 2])
        rest = rng.choices([data[end:], data[start:], b""], [14, 5, 1])[0]
        data = data[:start] + word + rest
    return data


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 2, 8])):
        data[rng.randrange(len(data))] = rng.choice([0, 1, 4, 0x7F, 0xFF, rng.randrange(256)])
    return bytes(data[: rng.choice([None] * 5 + [rng.randrange(len(data))])])


def _slots(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(value, dict | list):
            yield from _slots(value)


def mutate_tree(tree, rng, values=VALUES):
    for _ in range(rng.choice([1, 3, 30])):
        holder, key = rng.choice(list(_slots(tree)))
        if rng.random() < 0.15 and isinstance(holder, dict):
            holder[rng.choice(VALUES[type(key)][:-1])] = holder.pop(key)
        else:
            holder[key] = rng.choice(values.get(type(holder[key]), [holder[key], {}, None]))
