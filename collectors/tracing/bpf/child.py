"""Runs under the Python that has bcc, does one job and exits, which frees LLVM's memory.

That Python may be as old as 3.6, and cannot import vmtop. Stdin is a socket: the job arrives as
JSON, and the reply is JSON with the fds of programs and maps. The child attaches nothing.
"""

import array
import ctypes
import importlib
import json
import os
import signal
import socket
import struct
import sys
from typing import Any, Dict, Iterator, List, Tuple

NO_BCC = 3
_SET_PARENT_DEATH_SIGNAL = 1
_STRUCT, _TYPEDEF = 4, 8
# By kind of BTF type: the bytes that follow it, and those that follow for each of its members.
_TAILS = {1: (4, 0), 3: (12, 0), 14: (4, 0), 17: (4, 0)}
_TAILS.update({4: (0, 12), 5: (0, 12), 6: (0, 8), 13: (0, 8), 15: (0, 12), 19: (0, 12)})


def btf_types(data: bytes, start: int, end: int) -> Iterator[Tuple[int, int, int, int, int]]:
    """Name, kind, number of members, the type that it refers to, and where its members are."""
    while start < end:
        name, info, target = struct.unpack_from("=III", data, start)
        kind, members = info >> 24 & 0x1F, info & 0xFFFF
        yield name, kind, members, target, start + 12
        once, each = _TAILS.get(kind, (0, 0))
        start += 12 + once + each * members


def kernel_layout(path: str, structs: List[str]) -> List[str]:
    """Defines AT_struct_member for each member, and which argument of an issue is the request."""
    with open(path, "rb") as file:
        data = file.read()
    head, types_at, types_size, names_at = struct.unpack_from("=IIII", data, 4)
    types = [(0, 0, 0, 0, 0), *btf_types(data, head + types_at, head + types_at + types_size)]

    def text(offset: int) -> str:
        offset += head + names_at
        return data[offset : data.index(b"\0", offset)].decode()

    found = {}
    for name, kind, members, target, members_at in types:
        if kind == _STRUCT and text(name) in structs:
            for member, _, bits in struct.iter_unpack(
                "=III", data[members_at : members_at + 12 * members]
            ):
                found["AT_{}_{}".format(text(name), text(member))] = (bits & 0xFFFFFF) // 8
        elif kind == _TYPEDEF and text(name) == "btf_trace_block_rq_issue":
            found["ISSUE_ARGUMENT"] = types[types[target][3]][2] - 2
    return ["-D{}={}".format(name, value) for name, value in found.items()]


def load(bcc: Any, job: Dict[str, Any], fds: List[int]) -> Dict[str, Any]:
    flags = job["flags"] + (kernel_layout(job["btf"], job["structs"]) if job["structs"] else [])
    module = bcc.BPF(text=job["text"], cflags=flags)
    answer: Dict[str, Any] = {"fds": [], "refused": {}, "offsets": {}}
    for name, kind in job["programs"].items():
        try:
            fds.append(module.load_func(name, kind).fd)
            answer["fds"].append(name)
        except Exception as error:
            answer["refused"][name] = str(error).rpartition(": ")[2]
    for name in job["maps"]:
        fds.append(bcc.lib.bpf_table_fd(module.module, name.encode()))
        answer["fds"].append(name)
    for name in job["symbols"]:
        try:
            answer["offsets"][name] = bcc.BPF._check_path_symbol(job["file"], name, 0, -1)[1]
        except Exception:  # bcc raises plain Exception.
            continue
    return answer


def symbolize(bcc: Any, job: Dict[str, Any], _: List[int]) -> Dict[str, Any]:
    """Resolve `addresses`, keyed by pid or -1 for the kernel, to symbols with offsets."""

    def symbol(pid: int, address: int) -> str:
        text: str = bcc.BPF.sym(address, pid, True, True).decode(errors="replace")
        name, _, module = text.rpartition(" [")
        return "[" + module if name == "[unknown]" else name or text

    try:
        call_name = importlib.import_module("bcc.syscall").syscall_name
        calls = [call_name(number).decode() for number in job["calls"]]
    except Exception:  # On other architectures than x86-64, bcc needs ausyscall.
        calls = ["syscall {}".format(number) for number in job["calls"]]
    symbols = {
        pid: [symbol(int(pid), address) for address in addresses]
        for pid, addresses in job["addresses"].items()
    }
    return {"symbols": symbols, "calls": calls}


def main() -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != int(sys.argv[1]):
        return
    os.nice(10)
    try:
        bcc = importlib.import_module("bcc")
    except ImportError:
        sys.exit(NO_BCC)
    if not hasattr(bcc, "BPF"):  # PyPI has an unrelated package of that name.
        sys.exit(NO_BCC)
    channel = socket.socket(socket.AF_UNIX, fileno=0)
    job = json.loads(channel.makefile("rb").read().decode())
    fds: List[int] = []
    answer = json.dumps((load if "text" in job else symbolize)(bcc, job, fds)).encode()
    channel.sendmsg([b"+"], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", fds))])
    channel.sendall(answer)
    os._exit(0)


if __name__ == "__main__":
    main()
