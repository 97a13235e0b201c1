"""Recognizes single messages, in the wording of Linux 4.18 and later.

Only the text that a pattern matches is kept, and each name in it is a named group, which becomes
the entry's field of that name. That is what lets the anonymizer replace it.
"""

import re
from typing import Any

from vmtop.collectors.host.kmsg.records import Record
from vmtop.sample import kernel_log as log
from vmtop.sample.kernel_log import LogEntry

_ERROR, _WARNING = 3, 4  # The kernel's levels.
_MAX_TEXT = 200

_TASK, _PID = r"(?P<task>.{0,64}?)", r"(?P<pid>\d{1,9})"
_BINARY = r"(?: in (?P<binary>[^\[]{1,255})(?=\[))?"
_DEVICE, _NUMBER = r"(?P<device>[\w!-]{1,32})", r"(?P<device_number>\d{1,4}:\d{1,7})"
LINK_NAME = r"[^\s:/]{1,15}"
_LINK, _MASTER = f"(?P<link>{LINK_NAME})", f"(?P<master>{LINK_NAME})"
_SERVER = r"(?P<server>[\w.:%\[\]-]{1,255})"
# The rest of a message that has only numbers and the kernel's terms.
_WORDS = r"[\w ,.:=()+-]{0,160}"
_SCSI = rf"sd \d+:\d+:\d+:\d+: (?:\[{_DEVICE}\] )?(?:tag#\d+ )?"
_NVME = r"nvme (?P<device>nvme\d+): "
_ATA = r"ata\d+(?:\.\d+)?: "
_THIN = rf"device-mapper: thin: {_NUMBER}: "
_MULTIPATH = r"device-mapper: multipath: (?:\d+:\d+: )?"
_EXT4_LOSS = r"(?:failed to convert unwritten|Delayed block allocation failed)[a-z ]*\b"
_CEPH = r"libceph(?: \([\w -]+\))?: (?:osd|mon|mds)\d+ "
# A driver names itself, its device's address and the link. Some old ones leave out the address.
_NIC = rf"(?:\w+ \S*[^\s:] |(?:e1000e?|igb|mlx4_en): ){_LINK}:? (?:\w+: (?P=link) )?"
_CARRIER = _NIC + r"(?:NIC )?(?:Copper |SerDes )?[Ll]ink (?:is )?"
_KVM = r"(?:kvm(?:_intel|_amd)?: |SVM: )?"
_KVM_OF_VM = rf"{_KVM}kvm \[{_PID}\]: "

# A process chooses its name, and could choose the beginning of another message. So the messages
# that begin with such a name come first.
_MESSAGES = (
    (log.CRASH, rf"{_TASK}\[{_PID}\]: segfault at \w+ ip \w+ sp \w+ error \w+{_BINARY}"),
    (log.CRASH, rf"{_TASK}\[{_PID}\]: unhandled exception: {_WORDS}?(?= in |$){_BINARY}"),
    (
        log.CRASH,
        rf"traps: {_TASK}\[{_PID}\] (?:trap|general protection)[\w ]* ip:\w+ sp:\w+ error:\w+"
        + _BINARY,
    ),
    (log.NO_MEMORY, rf"{_TASK}: page allocation failure: order:\d+"),
    (
        log.CRASH,
        rf"(?:MCE|Memory failure: \w+): (?:Killing|Sending SIGBUS to) {_TASK}:{_PID} due to "
        "hardware memory corruption",
    ),
    (log.HUNG_TASK, rf"INFO: task {_TASK}:{_PID} blocked (?:in I/O wait )?for more than \d+ \w+"),
    (log.LOCKUP, rf"(?:watchdog: )?BUG: soft lockup - CPU#\d+ stuck for \d+s! \[{_TASK}:{_PID}\]"),
    (log.LOCKUP, r"(?:\w+ )?(?:watchdog: )?(?:CPU\d+: )?Watchdog detected hard LOCKUP on cpu \d+"),
    (log.LOCKUP, r"(?:rcu: )?INFO: rcu_\w+ (?:self-)?detected (?:expedited )?stalls? on CPU\w*"),
    (
        log.HARDWARE,
        r"mce: \[Hardware Error\]: (?:Machine check events logged|CPU \d+: Machine \w+)",
    ),
    (log.HARDWARE, r"EDAC \w+: \d+ [CU]E [\w -]*?(?= on |$)"),
    (
        log.SPLIT_LOCK,
        rf"(?:x86/[a-z ]+: )?#(?:AC|DB): {_TASK}/{_PID} (?:took a|fatal|bogus) "
        r"(?:split|bus)_lock trap at address: \w+",
    ),
    # The block layer, and the drivers below it.
    (
        log.IO_ERROR,
        rf"(?:(?:print_req_error|blk_update_request): )?[\w/ ]{{1,40}} error, dev {_DEVICE}, "
        r"sector \d+(?: op \w+:\(\w+\))?",
    ),
    (log.IO_ERROR, rf"Buffer I/O error on dev(?:ice)? {_DEVICE}, logical block \d+{_WORDS}"),
    (log.IO_ERROR, rf"{_SCSI}(?:FAILED Result: |rejecting I/O to |Device offlined){_WORDS}"),
    (log.IO_TIMEOUT, rf"{_SCSI}(?:timing out command|attempting task abort){_WORDS}"),
    (log.DISK_RESET, rf"{_SCSI}(?:Power-on or device reset occurred|attempting \w+ reset)"),
    (log.IO_TIMEOUT, rf"{_NVME}(?:I/O |queue \d+: )[\w ()/]*?timeout[\w ,]*?(?= req_op|$)"),
    (log.DISK_RESET, rf"{_NVME}(?:controller is down|Device not ready|resetting contr){_WORDS}"),
    (log.IO_ERROR, rf"{_NVME}(?:Removing|Disabling device) after \w+ failure{_WORDS}"),
    (log.PATH_DOWN, rf"{_NVME}(?:starting error recovery|Reconnecting in \d+ seconds)"),
    (log.PATH_UP, rf"{_NVME}Successfully reconnected"),
    (log.IO_ERROR, rf"{_ATA}(?:exception Emask|failed command: ){_WORDS}"),
    (log.DISK_RESET, rf"{_ATA}(?:hard|soft) resetting link"),
    (log.IO_TIMEOUT, rf"block {_DEVICE}: (?:Connection timed out|Possible stuck request)"),
    (
        log.PATH_DOWN,
        r" ?connection(?P<session>\d{1,9}):\d+: (?:ping timeout|detected conn error \(\d+\))",
    ),
    (log.PATH_DOWN, r" ?session(?P<session>\d{1,9}): session recovery timed out after \d+ secs"),
    (log.PATH_DOWN, r" ?(?P<session>rport-[\d:-]{1,32}): blocked FC remote port time out"),
    (log.PATH_DOWN, rf"{_MULTIPATH}Failing path {_NUMBER}"),
    (log.PATH_UP, rf"{_MULTIPATH}Reinstating path {_NUMBER}"),
    (log.ARRAY_DEGRADED, rf"md/raid\d*:(?P<array>[\w-]+): Disk failure on {_DEVICE}[\w ,]*"),
    (log.POOL_LOW, rf"{_THIN}reached low water mark for \w+ device"),
    (log.POOL_FULL, rf"{_THIN}switching pool to out-of-data-space(?: \(\w+ IO\))? mode"),
    (log.POOL_FULL, rf"{_THIN}switching pool to out-of-metadata-space mode"),
    (log.POOL_FAILED, rf"{_THIN}switching pool to (?:read-only|fail\w*) mode"),
    (log.POOL_FAILED, rf"{_THIN}metadata operation '\w+' failed: error = -?\d+"),
    (log.POOL_OK, rf"{_THIN}switching pool to write mode"),
    (log.POOL_FULL, r"device-mapper: space map metadata: unable to allocate new metadata block"),
    # Filesystems. Their messages go on with the names of files and programs.
    (log.FS_ERROR, rf"(?:EXT4-fs|BTRFS:?) error \(device {_DEVICE}(?::? state \w+)?\)"),
    (log.FS_ERROR, rf"EXT4-fs \({_DEVICE}\): (?:Remounting filesystem read-only|{_EXT4_LOSS})"),
    (
        log.FS_ERROR,
        rf"XFS \({_DEVICE}\): (?:(?:metadata|log|Log) I/O [Ee]rror|Corruption[\w -]*"
        r"|Metadata \w+(?: error)? detected|Filesystem has been shut down)",
    ),
    # Servers. For `nfs`, sunrpc prints the name that the share was mounted by.
    (log.SERVER_DOWN, rf"(?:nfs\w*|lockd): server {_SERVER} not responding(?:, [a-z ]+)?"),
    (log.SERVER_UP, rf"(?:nfs\w*|lockd): server {_SERVER} OK"),
    (log.SERVER_DOWN, rf"CIFS:? VFS: (?:Server |\\\\){_SERVER} has not responded in \d+ seconds"),
    (log.SERVER_DOWN, rf"{_CEPH}down"),
    (log.SERVER_UP, rf"{_CEPH}up"),
    # Links.
    (log.LINK_DOWN, rf"{_CARRIER}(?i:down)\b"),
    (log.LINK_UP, rf"{_CARRIER}(?i:up)\b(?:[ ,-]+(?:at )?[\d.]+ ?[MG]bps)?"),
    (log.LINK_DOWN, rf"{_MASTER}: \(slave {_LINK}\): link status definitely down"),
    (log.LINK_DOWN, rf"{_MASTER}: link status definitely down for interface {_LINK}(?=,)"),
    (log.LINK_DOWN, rf"{_LINK}: now running without any active interface"),
    (log.LINK_UP, rf"{_MASTER}: \(slave {_LINK}\): link status definitely up"),
    (log.LINK_UP, rf"{_MASTER}: link status definitely up for interface {_LINK}(?=[,.])"),
    (log.TX_HANG, rf"NETDEV WATCHDOG: {_LINK} \(\w*\): transmit queue \d+ timed out(?: \d+ ms)?"),
    (log.TX_HANG, rf"{_NIC}NETDEV WATCHDOG: CPU: \d+: transmit queue \d+ timed out \d+ ms"),
    (log.TX_HANG, rf"{_NIC}(?:Detected \w+ Unit Hang|(?i:tx[ _]timeout)|transmit timed out)"),
    (log.BRIDGE_LOOP, rf"{_MASTER}: received packet on {_LINK} with own address as source address"),
    (log.TABLE_FULL, r"(?:nf_conntrack: )+table full(?: in netns \d+)?, dropping packet"),
    (log.TABLE_FULL, r"neighbour: \w+: neighbor table overflow"),
    # Guests probe registers that KVM does not emulate, and run on.
    (log.KVM_NOTICE, rf"{_KVM_OF_VM}{_WORDS}?(?i:rdmsr|wrmsr|perfctr|_MSR|MSR_){_WORDS}"),
    (log.KVM_NOTICE, rf"{_KVM}(?:vcpu \d+: )?requested \d+ ns \w+ timer period limited{_WORDS}"),
    (
        log.KVM_ERROR,
        rf"{_KVM_OF_VM}{_WORDS}?(?:unexpected exit|Unsupported|Data abort|load/store){_WORDS}",
    ),
    (
        log.KVM_ERROR,
        rf"{_KVM}(?:VMC[SB] \w+, last attempted [\w-]+ on CPU \d+|\*+ Guest State \*+)",
    ),
    (log.KVM_ERROR, rf"{_KVM}set kvm_\w+\.dump_invalid_vmc[sb]=1 to dump internal KVM state"),
    (log.KVM_ERROR, r"kvm: (?:SMP vm created on host with unstable TSC|disabled by bios)"),
)
_PATTERNS = [(kind, re.compile(pattern, re.DOTALL | re.ASCII)) for kind, pattern in _MESSAGES]
# Most messages match none, and one pattern finds that out faster than many.
_ANY = re.compile(
    re.sub(r"\(\?P<\w+>", "(?:", "|".join(p for _, p in _MESSAGES)).replace("(?P=link)", r"\S+"),
    re.DOTALL | re.ASCII,
)
# KVM also reports its features with these prefixes, but at a lower level.
_FROM_KVM = re.compile(rf"(?:{_KVM_OF_VM}|kvm_(?:intel|amd): |KVM: ){_WORDS}", re.ASCII)
# These threads work for one device, and have its name in theirs.
_DEVICE_THREAD = re.compile(r"jbd2/(.+)-\d+|xfsaild/(.+)|(md\d+)_\w+")


def recognize(record: Record) -> LogEntry | None:
    """The entry has no times yet."""
    for kind, pattern in _PATTERNS if _ANY.match(record.text) else ():
        if match := pattern.match(record.text):
            return _entry(kind, match)
    return None


def unknown_error(record: Record) -> LogEntry | None:
    """For a message that `recognize` does not know."""
    if record.level <= _WARNING and (match := _FROM_KVM.match(record.text)):
        return _entry(log.KVM_ERROR if record.level <= _ERROR else log.KVM_NOTICE, match)
    if record.level <= _ERROR and (text := record.text.strip()):
        return LogEntry(log.OTHER, 0, 0, unknown_text=text[:_MAX_TEXT])
    return None


def _entry(kind: str, match: re.Match[str]) -> LogEntry:
    fields: dict[str, Any] = {name: text for name, text in match.groupdict().items() if text}
    if "pid" in fields:
        fields["pid"] = int(fields["pid"])
    if fields.get("session", "").isdigit():
        fields["session"] = f"session{fields['session']}"
    if kind == log.HUNG_TASK and (thread := _DEVICE_THREAD.fullmatch(match["task"])):
        fields["device"] = next(filter(None, thread.groups()))
    text = match[0] if "task" in fields else match[0].strip()
    return LogEntry(kind, 0, 0, text=text, **fields)
