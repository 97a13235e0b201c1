"""A kernel's log in a fake host, and messages in the wording of several kernels."""
# ruff: noqa: E501

from vmtop.collectors.host.kmsg.collector import KmsgCollector
from vmtop.collectors.vms.guest import Guests

UPTIME_S = 500_000

OLD_OOM = """\
CPU 0/KVM invoked oom-killer: gfp_mask=0x6000c0(GFP_KERNEL), nodemask=(null), order=0, oom_score_adj=0
Task in /machine.slice/machine-qemu\\x5cx2d3\\x5cx2derp\\x5cx2d7.scope killed as a result of limit of /machine.slice
memory: usage 4194304kB, limit 4194304kB, failcnt 52
[ pid ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name
[  700]   107   700    50000    40000  9000000      10             0 qemu-kvm
[  801]     0   801    30000    20000  9000000       0             0 12 backup
Memory cgroup out of memory: Kill process 700 (qemu-kvm) score 600 or sacrifice child
Killed process 700 (qemu-kvm) total-vm:3200000kB, anon-rss:2559936kB, file-rss:64kB, shmem-rss:0kB
"""
NEW_OOM = """\
payroll invoked oom-killer: gfp_mask=0x140cca(GFP_HIGHUSER_MOVABLE|__GFP_COMP), order=0, oom_score_adj=0
Tasks state (memory values in pages):
[  pid  ]   uid  tgid total_vm      rss rss_anon rss_file rss_shmem pgtables_bytes swapents oom_score_adj name
[    700]     0   700  1000000   500000   500000        0         0    45056        0             0 kvm
[    801]     0   801   900000   600000   600000        0         0    45056        0          -900 payroll
[    802]     0   802   garbage
oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),cpuset=/,mems_allowed=0,global_oom,task_memcg=/qemu.slice/104.scope,task=kvm,pid=700,uid=0
Out of memory: Killed process 700 (kvm) total-vm:4000000kB, anon-rss:2000000kB, file-rss:0kB, shmem-rss:0kB, UID:0 pgtables:120kB oom_score_adj:0
"""
# Each line has the kind, the fields that name something, and the message.
_MESSAGES = r"""
crash|task=CPU 0/KVM,pid=702,binary=libsecret.so|CPU 0/KVM[702]: segfault at 18 ip 00005632bf35e094 sp 00007fff4f211810 error 4 in libsecret.so[5632bf0+5000] likely on CPU 1
crash|task=kvm,pid=9|traps: kvm[9] general protection ip:7f1 sp:7ff error:0
crash|task=kvm,pid=9,binary=libglib.so|traps: kvm[9] trap int3 ip:7f1 sp:7ff error:0 in libglib.so[1,7f0+8d]
crash|task=payroll,pid=9,binary=payroll|payroll[9]: unhandled exception: DABT (lower EL), ESR 0x92000006, level 2 translation fault in payroll[aaaa+1000]
crash|task=eth0: Link Down,pid=9|eth0: Link Down[9]: segfault at 0 ip 1 sp 2 error 4
crash|task=kvm,pid=9|Memory failure: 0x5f3: Sending SIGBUS to kvm:9 due to hardware memory corruption
allocation-failed|task=kvm|kvm: page allocation failure: order:6, mode:0x40dc0(GFP_KERNEL), cpuset=payroll
hung-task|task=kworker/u8:2,pid=77|INFO: task kworker/u8:2:77 blocked for more than 120 seconds.
hung-task|task=jbd2/dm-3-8,pid=78,device=dm-3|INFO: task jbd2/dm-3-8:78 blocked in I/O wait for more than 122 seconds.
lockup|task=payroll,pid=5|watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [payroll:5]
lockup||NMI watchdog: Watchdog detected hard LOCKUP on cpu 2
lockup||rcu: INFO: rcu_preempt detected stalls on CPUs/tasks:
hardware-error||EDAC MC0: 1 CE memory read error on CPU_SrcID#0_DIMM#0 (channel:1)
io-error|device=sda|print_req_error: I/O error, dev sda, sector 2048
io-error|device=sdb|blk_update_request: critical medium error, dev sdb, sector 9 op 0x0:(READ) flags 0x0
io-error|device=nvme0c1n1|I/O error, dev nvme0c1n1, sector 9 op 0x1:(WRITE) flags 0x800 phys_seg 1 prio class 2
io-error|device=dm-7|Buffer I/O error on dev dm-7, logical block 5, lost async page write
io-error|device=sdc|sd 2:0:0:0: [sdc] tag#7 FAILED Result: hostbyte=DID_TIME_OUT driverbyte=DRIVER_OK cmd_age=30s
io-error||sd 2:0:0:1: rejecting I/O to offline device
io-error||ata3.00: exception Emask 0x0 SAct 0x4 SErr 0x0 action 0x6 frozen
io-timeout|device=nvme1|nvme nvme1: I/O 25 QID 3 timeout, aborting
io-timeout|device=nvme2|nvme nvme2: I/O tag 25 (1019) opcode 0x2 (I/O Cmd) QID 3 timeout, reset controller
io-timeout|device=nvme3|nvme nvme3: I/O tag 2 (1) opcode 0x1 (Write) QID 3 timeout, aborting req_op:WRITE(1) size:4096
disk-reset|device=nvme1|nvme nvme1: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0x10
disk-reset||ata3: hard resetting link
path-down|session=session4| connection4:0: detected conn error (1022)
path-down|session=rport-2:0-1| rport-2:0-1: blocked FC remote port time out: removing target and saving binding
path-down|device_number=8:16|device-mapper: multipath: Failing path 8:16.
path-up|device_number=8:16|device-mapper: multipath: 253:0: Reinstating path 8:16.
array-degraded|array=md0,device=sdb1|md/raid1:md0: Disk failure on sdb1, disabling device.\x0amd/raid1:md0: Operation continuing on 1 devices.
pool-low|device_number=253:4|device-mapper: thin: 253:4: reached low water mark for data device: sending event.
pool-full|device_number=253:4|device-mapper: thin: 253:4: switching pool to out-of-data-space (queue IO) mode
pool-failed|device_number=253:4|device-mapper: thin: 253:4: switching pool to read-only mode
pool-ok|device_number=253:4|device-mapper: thin: 253:4: switching pool to write mode
fs-error|device=dm-3|EXT4-fs error (device dm-3): ext4_lookup:1: inode #2: comm payroll: deleted inode referenced
fs-error|device=sda1|XFS (sda1): metadata I/O error in "xlog_iodone" at daddr 0x1 len 64 error 5
server-down|server=nas.payroll.example|nfs: server nas.payroll.example not responding, still trying
server-up|server=10.7.7.7|nfs: server 10.7.7.7 OK
server-down|server=payroll-smb|CIFS: VFS: \x5c\x5cpayroll-smb has not responded in 180 seconds. Reconnecting...
server-down||libceph (0b1e2a44-0000-4000-8000-00000000abcd e71): osd3 down
link-down|link=eno1|e1000e: eno1 NIC Link is Down
link-down|link=eno2|igb 0000:01:00.0 eno2: igb: eno2 NIC Link is Down
link-down|link=payroll0|mlx5_core 0000:3b:00.0 payroll0: Link down
link-up|link=ens1f0|ixgbe 0000:05:00.0 ens1f0: NIC Link is Up 10 Gbps, Flow Control: RX/TX
link-down|link=eth1,master=bond0|bond0: link status definitely down for interface eth1, disabling it
link-down|link=eth2,master=bond0|bond0: (slave eth2): link status definitely down, disabling slave
link-up|link=eth2,master=bond0|bond0: (slave eth2): link status definitely up, 10000 Mbps full duplex
link-down|link=bond0|bond0: now running without any active interface!
tx-hang|link=eth3|NETDEV WATCHDOG: eth3 (r8169): transmit queue 0 timed out
tx-hang|link=eth4|i40e 0000:02:00.1 eth4: NETDEV WATCHDOG: CPU: 3: transmit queue 7 timed out 5120 ms
tx-hang|link=eno1|e1000e 0000:00:1f.6 eno1: Detected Hardware Unit Hang:\x0a  TDH <5>
bridge-loop|link=eth0,master=vmbr0|vmbr0: received packet on eth0 with own address as source address (addr:52:54:00:11:22:33, vlan:0)
table-full||nf_conntrack: nf_conntrack: table full, dropping packet
split-lock|task=CPU 0/KVM,pid=702|x86/split lock detection: #AC: CPU 0/KVM/702 took a split_lock trap at address: 0x7ef1d050
kvm-notice|pid=700|kvm [700]: vcpu0, guest rIP: 0xffffffff81063 ignored rdmsr: 0x4e
kvm-notice|pid=701|kvm_intel: kvm [701]: vcpu1, guest rIP: 0xfffff80 Unhandled WRMSR(0x1d9) = 0x1
kvm-error|pid=700|kvm_intel: kvm [700]: vcpu0, guest rIP: 0xfff0 vmx: unexpected exit reason 0x3
kvm-error||kvm_amd: set kvm_amd.dump_invalid_vmcb=1 to dump internal KVM state.
kvm-error|pid=702|kvm [702]: Unsupported guest sys_reg access at: ffff8000 [600000c5]
other||payrollfs: cannot open /srv/payroll
"""
MESSAGES = [line.split("|") for line in _MESSAGES.strip().splitlines()]


class FakeLog:
    def __init__(self, host, guests=None):
        self._host, self._text = host, ""
        host.write("proc/uptime", f"{UPTIME_S}.00 0\n")
        host.write("dev/kmsg", "")
        self.collector = KmsgCollector(host.fs, guests or Guests())

    def add(self, text, ago_s=0, priority=3):
        """Each line of the text is one record."""
        first, stamp_us = self._text.count("\n"), round((UPTIME_S - ago_s) * 1e6)
        for seq, line in enumerate(text.splitlines(), first):
            self._text += f"{priority},{seq},{stamp_us},-;{line}\n"
        self._text += " SUBSYSTEM=block\n"
        self._host.write("dev/kmsg", self._text)
        return self

    def entries(self):
        return list(self.collector.read().data.entries.values())
