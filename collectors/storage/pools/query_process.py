"""The process that makes calls which can hang with a store. It runs without the vmtop package.

It reads pickled queries from stdin, and answers each with pickled bytes or an OSError. A first,
empty answer says that it has started.
"""

import array
import fcntl
import pickle
import struct
import sys


def run(path: str, request: int | None, argument: bytes, output: tuple[int, int] | None) -> bytes:
    with open(path, "rb", buffering=0) as file:
        if request is None:
            return file.readall()
        buffer = bytearray(argument)
        if output is None:
            fcntl.ioctl(file, request, buffer)
            return bytes(buffer)
        offset, size = output
        target = array.array("B", bytes(size))
        struct.pack_into("=QQ", buffer, offset, *target.buffer_info())
        fcntl.ioctl(file, request, buffer)
        return target[: struct.unpack_from("=QQ", buffer, offset)[1]].tobytes()


def main() -> None:
    answer: bytes | OSError = b""
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        try:
            answer = run(*pickle.load(sys.stdin.buffer))
        except EOFError:
            return
        except OSError as error:
            answer = error


if __name__ == "__main__":
    main()
