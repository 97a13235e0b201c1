"""Types that say what each string in a sample is, so that `vmtop cut --anonymize` can replace it.

A bare `str` in the schema is an error.
"""

from typing import Annotated

from msgspec import Meta

KIND = "names"
PLAIN, TEXT, HOST, VM, PATH, MAC, IP = "plain", "text", "host", "vm", "path", "mac", "ip"
LINK, DEVICE, DRIVE, ID, PROGRAM = "link", "dev", "disk", "id", "program"
POOL, FILESYSTEM = "pool", "fs"

Plain = Annotated[str, Meta(extra={KIND: PLAIN})]  # A fixed term, never a name.
Text = Annotated[str, Meta(extra={KIND: TEXT})]  # A sentence, which may hold any name.
HostName = Annotated[str, Meta(extra={KIND: HOST})]
VmName = Annotated[str, Meta(extra={KIND: VM})]
Path = Annotated[str, Meta(extra={KIND: PATH})]
Mac = Annotated[str, Meta(extra={KIND: MAC})]
Address = Annotated[str, Meta(extra={KIND: IP})]
LinkName = Annotated[str, Meta(extra={KIND: LINK})]
DeviceName = Annotated[str, Meta(extra={KIND: DEVICE})]
DriveName = Annotated[str, Meta(extra={KIND: DRIVE})]
ProgramName = Annotated[str, Meta(extra={KIND: PROGRAM})]  # Of a process or a thread.
Identifier = Annotated[str, Meta(extra={KIND: ID})]
PoolName = Annotated[str, Meta(extra={KIND: POOL})]  # A pool, or POOL/NAMESPACE.
FilesystemType = Annotated[str, Meta(extra={KIND: FILESYSTEM})]  # A FUSE daemon chooses its own.
VmKey = Plain  # PID@START_TIME
DeviceNumber = Plain  # major:minor
