"""Gives an exit's reason the name that today's kernel prints, however the trace spells it.

Raw output has only numbers, and libtraceevent's kvm plugin has names of its own. The numbers are
fixed by the architecture manuals and by KVM's API.
"""

import re
from collections.abc import Mapping

UNKNOWN = "unknown"
_ISA_VMX, _ISA_SVM = 1, 2
_FAILED_VMENTRY = 1 << 31
_EINTR = 4


def _numbered(runs: Mapping[int, str]) -> dict[int, str]:
    """Each run of names counts up from its key."""
    return {
        number: name
        for first, run in runs.items()
        for number, name in enumerate(run.split(), first)
    }


_VMX = _numbered(
    {
        0: "EXCEPTION_NMI EXTERNAL_INTERRUPT TRIPLE_FAULT INIT_SIGNAL SIPI_SIGNAL",
        7: "INTERRUPT_WINDOW NMI_WINDOW TASK_SWITCH CPUID",
        12: "HLT INVD INVLPG RDPMC RDTSC",
        18: "VMCALL VMCLEAR VMLAUNCH VMPTRLD VMPTRST VMREAD VMRESUME VMWRITE VMOFF VMON",
        28: "CR_ACCESS DR_ACCESS IO_INSTRUCTION MSR_READ MSR_WRITE INVALID_STATE MSR_LOAD_FAIL",
        36: "MWAIT_INSTRUCTION MONITOR_TRAP_FLAG",
        39: "MONITOR_INSTRUCTION PAUSE_INSTRUCTION MCE_DURING_VMENTRY",
        43: "TPR_BELOW_THRESHOLD APIC_ACCESS EOI_INDUCED GDTR_IDTR LDTR_TR EPT_VIOLATION",
        49: "EPT_MISCONFIG INVEPT RDTSCP PREEMPTION_TIMER INVVPID WBINVD XSETBV APIC_WRITE",
        57: "RDRAND INVPCID VMFUNC ENCLS RDSEED PML_FULL XSAVES XRSTORS",
        67: "UMWAIT TPAUSE",
        74: "BUS_LOCK NOTIFY",
    }
)
_EXCEPTIONS = _numbered(
    {0: "DE DB", 3: "BP OF BR UD NM DF", 10: "TS NP SS GP PF", 16: "MF AC MC XF"}
)
_SVM = {
    **{n: f"read_cr{n}" for n in (0, 2, 3, 4, 8)},
    **{0x10 + n: f"write_cr{n}" for n in (0, 2, 3, 4, 8)},
    **{0x20 + n: f"read_dr{n}" for n in range(8)},
    **{0x30 + n: f"write_dr{n}" for n in range(8)},
    **{0x40 + vector: f"{name} excp" for vector, name in _EXCEPTIONS.items()},
    **{0x90 + n: f"write_cr{n}_trap" for n in (0, 4, 8)},
} | _numbered(
    {
        0x60: "interrupt nmi smi init vintr cr0_sel_write read_idtr read_gdtr read_ldtr read_rt",
        0x6A: "write_idtr write_gdtr write_ldtr write_rt rdtsc rdpmc pushf popf cpuid rsm iret",
        0x75: "swint invd pause hlt invlpg invlpga io msr task_switch ferr_freeze shutdown vmrun",
        0x81: "hypercall vmload vmsave stgi clgi skinit rdtscp icebp wbinvd monitor mwait",
        0x8D: "xsetbv",
        0x8F: "write_efer_trap",
        0xA2: "invpcid",
        0xA5: "buslock idle-halt",
        0x400: "npf avic_incomplete_ipi avic_unaccelerated_access vmgexit",
        0x80000001: "vmgexit_mmio_read vmgexit_mmio_write vmgexit_nmi_complete",
        0x80000004: "vmgexit_ap_hlt_loop vmgexit_ap_jump_table",
        0x80000010: "vmgexit_page_state_change vmgexit_guest_request vmgexit_ext_guest_request",
        0x80000013: "vmgexit_ap_creation",
        0x8000FFFD: "vmgexit_hypervisor_feature",
        0xFFFFFFFF: "invalid_guest_state",
    }
)
# The plugin's names. Kernels before 5.6 have the first too.
_ALIASES = {
    "PENDING_INTERRUPT": "INTERRUPT_WINDOW",
    **{f"EXIT_{name.upper()}": name for name in _SVM.values()},
    **{f"EXIT_EXCP_{name}": f"{name} excp" for name in _EXCEPTIONS.values()},
    **{
        f"EXIT_{register}_{access.upper()}": f"{access}_{name}"
        for register, name in (("IDTR", "idtr"), ("GDTR", "gdtr"), ("LDTR", "ldtr"), ("TR", "rt"))
        for access in ("read", "write")
    },
    "EXIT_INTR": "interrupt",
    "EXIT_IOIO": "io",
    "EXIT_VMMCALL": "hypercall",
    "EXIT_MWAIT_COND": "0x8c",
    "EXIT_ERR": "invalid_guest_state",
}
_ARM_TYPES = {0: "IRQ", 1: "SERROR", 0xBADCA11: "HYP_GONE"}
_ARM_TRAP = 2
_ARM_CLASSES = _numbered(
    {
        0x00: "UNKNOWN WFx",
        0x03: "CP15_32 CP15_64 CP14_MR CP14_LS FP_ASIMD CP10_ID PAC",
        0x0C: "CP14_64",
        0x15: "SVC64 HVC64 SMC64 SYS64 SVE ERET",
        0x1F: "IMP_DEF IABT_LOW IABT_CUR PC_ALIGN",
        0x24: "DABT_LOW DABT_CUR SP_ALIGN",
        0x28: "FP_EXC32",
        0x2C: "FP_EXC64",
        0x2F: "SERROR BREAKPT_LOW BREAKPT_CUR SOFTSTP_LOW SOFTSTP_CUR WATCHPT_LOW WATCHPT_CUR",
        0x38: "BKPT32",
        0x3A: "VECTOR32",
        0x3C: "BRK64",
    }
)
_USERSPACE = _numbered(
    {
        0: "unknown exception io hypercall debug hlt mmio irq_window_open shutdown fail_entry intr",
        11: "set_tpr tpr_access s390_sieic s390_reset dcr nmi internal_error osi papr_hcall",
        20: "s390_ucontrol watchdog s390_tsch epr system_event s390_stsi ioapic_eoi hyperv",
        28: "arm_nisv x86_rdmsr x86_wrmsr",
    }
)

_X86 = re.compile(r"(?:vcpu \d+ )?reason (?:UNKNOWN \((\d{1,20})\)|(.+?))(?: rip |$)")
_ARM = re.compile(r"(?:\b(\w+): )?HSR_EC: 0x([0-9a-f]{1,8})(?: \(([A-Z]\w*)\))?")
_TO_USERSPACE = re.compile(r"reason (?:(\d{1,10})\b|(?:KVM_EXIT_)?(\w+))")


def exit_to_kvm(text: str, fields: Mapping[str, int]) -> str:
    # arm64 comes first: the plugin puts an x86 reason in front of it.
    if "HSR_EC" in text and (match := _ARM.search(text)):
        kind, number, name = match.groups()
        # Some 4.x kernels print a trap's type as a number, and older ones print no type.
        if kind not in (None, "TRAP", hex(_ARM_TRAP)):
            return kind
        return name or _named(_ARM_CLASSES, int(number, 16))
    if match := _X86.match(text):
        return _ALIASES.get(match[2], match[2]) if match[2] else _unknown_to_plugin(int(match[1]))
    match fields:
        case {"exit_reason": int(code), "isa": isa} if isa in (_ISA_VMX, _ISA_SVM):
            return _vmx(code) if isa == _ISA_VMX else _named(_SVM, code % 2**32)
        case {"ret": ret, "esr_ec": int(code)}:
            return _named(_ARM_CLASSES, code) if ret == _ARM_TRAP else _named(_ARM_TYPES, ret)
        case {"exit_reason": int(code), "vcpu_pc": _}:  # arm64 before 5.0.
            return "IRQ" if fields.get("idx") == 0 else _named(_ARM_CLASSES, code)
        case {"exit_reason": int(code)}:
            return hex(code)
    return UNKNOWN


def exit_to_userspace(text: str, fields: Mapping[str, int]) -> str:
    """Also reads QEMU's kvm_run_exit, which has the same numbers."""
    name = UNKNOWN
    if match := _TO_USERSPACE.search(text):
        name = _named(_USERSPACE, int(match[1])) if match[1] else match[2].lower()
    elif "reason" in fields:
        errno = fields.get("errno", 0) % 2**32
        if errno >= 2**31:
            return "restart" if 2**32 - errno == _EINTR else "error"
        name = _named(_USERSPACE, fields["reason"])
    # libtraceevent takes errno as unsigned, so it prints KVM_EXIT_INTR for the kernel's "restart".
    return "restart" if name == "intr" else name


def _named(names: Mapping[int, str], number: int) -> str:
    return names.get(number) or hex(number)


def _vmx(number: int) -> str:
    flags = number & ~0xFFFF
    words = [_named(_VMX, number & 0xFFFF)]
    words += ["FAILED_VMENTRY"] if flags & _FAILED_VMENTRY else []
    words += [hex(flags & ~_FAILED_VMENTRY)] if flags & ~_FAILED_VMENTRY else []
    return " ".join(words)


def _unknown_to_plugin(number: int) -> str:
    """The plugin omits the vendor, but of AMD's numbers in Intel's range it lacks only CR2's."""
    if number in _SVM and (number > max(_VMX) or _SVM[number].endswith("cr2")):
        return _SVM[number]
    return _vmx(number)
