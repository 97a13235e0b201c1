"""Recognizes addresses and ids in free text, in the notations that tools and people use."""

import ipaddress
import re

_HEX = "[0-9a-f]"
_BEGIN, _END = r"(?<![^\W_])", r"(?![^\W_])"  # Unlike \b, these take _ for a separator.
_NO_HEX_BEFORE = rf"(?:(?<!{_HEX})|(?<=mac))"
_IPV4 = r"\d{1,3}(?:\.\d{1,3}){3}"

# The first pattern that matches at a position wins. A key is the kind of name, up to its _.
_SHAPES = {
    "id_uuid": rf"(?<!{_HEX}){_HEX}{{8}}(?:[-_]{_HEX}{{4}}){{3}}[-_]{_HEX}{{12}}(?!{_HEX})",
    "id_hex": rf"(?<!{_HEX}){_HEX}{{32,}}",
    "id_disk": rf"{_BEGIN}(?:naa\.|eui\.|wwn[-= ](?:0x)?){_HEX}{{16,}}",
    "id_target": rf"{_BEGIN}[in]qn\.\d{{4}}-\d\d\.[\w.:-]*\w",
    "id_url": rf"{_BEGIN}[a-z][a-z+]{{1,15}}://[^\s'\",;]+",
    "id_mail": r"(?<![\w.+-])[\w.+-]{1,64}@[a-z][\w-]*(?:\.[\w-]+)+",
    # A WWN, an EUI-64, an InfiniBand address, or the two MACs in a firewall's log.
    "id_bytes": rf"{_BEGIN}{_HEX}{{2}}(?P<s0>[:-]){_HEX}{{2}}(?:(?P=s0){_HEX}{{2}}){{5,}}{_END}",
    "mac_bytes": rf"{_NO_HEX_BEFORE}{_HEX}{{2}}(?P<s1>[-:._]){_HEX}{{2}}"
    rf"(?:(?P=s1){_HEX}{{2}}){{4}}(?!{_HEX}|(?P=s1){_HEX}{{2}}{_END})",
    "mac_unpadded": rf"{_NO_HEX_BEFORE}{_HEX}{{1,2}}(?::{_HEX}{{1,2}}){{5}}(?!:[\w:]){_END}",
    "mac_dotted": rf"{_NO_HEX_BEFORE}{_HEX}{{4}}(?P<s2>[-.]){_HEX}{{4}}"
    rf"(?P=s2){_HEX}{{4}}(?!{_HEX})",
    "ip_6": rf"{_BEGIN}(?:{_HEX}{{0,4}}:){{2,9}}(?:{_IPV4}|{_HEX}{{0,5}}){_END}",
    "ip_4": rf"(?<!\d){_IPV4}(?!\d)",
    "ip_dashed": r"(?<=ip-)\d{1,3}(?:-\d{1,3}){3}(?!\d)",
    # These may also be plain numbers.
    "mac_doubtful": rf"{_NO_HEX_BEFORE}(?:{_HEX}{{6}}[-:.]?{_HEX}{{6}}"
    rf"|{_HEX}{{2}}(?: {_HEX}{{2}}){{5}})(?!{_HEX})",
    "path": r"(?<![\w/])/[^\s'\",;:]+",
}
SHAPES = re.compile("|".join(f"(?P<{k}>{shape})" for k, shape in _SHAPES.items()), re.IGNORECASE)


def normal_mac(text: str) -> str | None:
    parts = re.split(r"[-:._ ]", text.lower())
    digits = "".join(part.zfill(2) for part in parts)
    return bytes.fromhex(digits).hex(":") if re.fullmatch(f"{_HEX}{{12}}", digits) else None


def normal_ip(text: str) -> str | None:
    if re.fullmatch(_IPV4, dotted := text.replace("-", ".")):
        text = ".".join(str(int(part)) for part in dotted.split("."))
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return None


def looks_like_mac(match: re.Match[str]) -> bool:
    """Twelve digits may be a sector or a time, and with 0x before them an address in memory."""
    if match.string.endswith(("0x", "0X"), 0, match.start()):
        return False
    digits = re.sub(r"\W", "", match[0])
    return not digits.isdigit() or digits.startswith(("00", "525400"))
