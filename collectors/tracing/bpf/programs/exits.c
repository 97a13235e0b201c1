// Exits by thread and reason, and the time until the guest runs again. A reason is two numbers: on
// x86 the vendor and its exit code, and on arm64 the type of exception and the class of a trap.
struct exit_t { u64 left_ns, user_ns; u32 group, reason, user_reason, pad; };

BPF_HASH(vcpus, u32, struct exit_t, SIZE_vcpus);

// NULL outside a window.
static __always_inline struct exit_t *own_exit(u32 tid, u64 opened_ns) {
    if (!opened_ns) return NULL;
    add_one(COUNTER_EVENTS);
    struct exit_t *own = vcpus.lookup(&tid);
    if (own) return own;
    struct exit_t zero = {};
    stored(vcpus.insert(&tid, &zero), FULL_vcpus);
    return vcpus.lookup(&tid);
}

static __always_inline int leave_guest(u32 group, u32 reason) {
    u32 tid = bpf_get_current_pid_tgid();
    struct exit_t *own = own_exit(tid, setting(SETTING_OPENED));
    if (!own) return KEEP;
    own->group = group;
    own->reason = reason;
    tally(KIND_EXIT, tid, group, reason, 1, 0);
    own->left_ns = bpf_ktime_get_ns();
    return KEEP;
}

int on_x86_exit(struct kvm_exit *event) { return leave_guest(event->isa, event->exit_reason); }
int on_arm64_exit(struct kvm_exit *event) { return leave_guest(event->ret, event->esr_ec); }

// WFI and WFE trap with one class, but only WFI is a halt. This event follows and tells them apart.
int on_wfx(struct kvm_wfx_arm64 *event) {
    if (!event->is_wfe) return KEEP;
    u32 tid = bpf_get_current_pid_tgid();
    u64 opened_ns = setting(SETTING_OPENED);
    struct exit_t *own = own_exit(tid, opened_ns);
    if (!own || own->left_ns < opened_ns) return KEEP;
    tally(KIND_WFE, tid, own->group, own->reason, 1, 0);
    own->reason = REASON_WFE;
    return KEEP;
}

static __always_inline void leave_qemu(u32 tid, struct exit_t *own, u64 opened_ns) {
    if (own->user_ns < opened_ns) return;
    tally(KIND_USER_TIME, tid, 0, own->user_reason, 1, bpf_ktime_get_ns() - own->user_ns);
    own->user_ns = 0;
}

int on_entry(void *event) {
    u32 tid = bpf_get_current_pid_tgid();
    u64 opened_ns = setting(SETTING_OPENED);
    struct exit_t *own = own_exit(tid, opened_ns);
    if (!own) return KEEP;
    leave_qemu(tid, own, opened_ns);  // On arm64, no earlier event marks the return from QEMU.
    if (own->left_ns < opened_ns) return KEEP;
    tally(KIND_EXIT_TIME, tid, own->group, own->reason, 1, bpf_ktime_get_ns() - own->left_ns);
    own->left_ns = 0;
    return KEEP;
}

int on_user_exit(struct kvm_userspace_exit *event) {
    u32 tid = bpf_get_current_pid_tgid();
    struct exit_t *own = own_exit(tid, setting(SETTING_OPENED));
    if (!own) return KEEP;
    own->user_reason = event->errno < 0 ? event->errno : event->reason;
    tally(KIND_USER_EXIT, tid, 0, own->user_reason, 1, 0);
    own->user_ns = bpf_ktime_get_ns();
    return KEEP;
}

// On x86, KVM loads the guest's FPU state when QEMU hands the vCPU back.
int on_fpu(struct kvm_fpu *event) {
    if (!event->load) return KEEP;
    u32 tid = bpf_get_current_pid_tgid();
    u64 opened_ns = setting(SETTING_OPENED);
    struct exit_t *own = own_exit(tid, opened_ns);
    if (own) leave_qemu(tid, own, opened_ns);
    return KEEP;
}

int on_port(struct kvm_pio *event) {
    if (!setting(SETTING_OPENED)) return KEEP;
    add_one(COUNTER_EVENTS);
    // A guest chooses its ports, and must not fill the map with them.
    u32 tid = bpf_get_current_pid_tgid();
    struct tally_t *slot = tally(KIND_PORT, tid, event->port % 61, 0, 1, 0);
    if (slot) slot->extra = event->port;
    return KEEP;
}

static __always_inline int count_access(u64 address) {
    if (!setting(SETTING_OPENED)) return KEEP;
    add_one(COUNTER_EVENTS);
    u32 tid = bpf_get_current_pid_tgid();
    struct tally_t *slot = tally(KIND_MMIO, tid, address % 29, 0, 1, 0);
    if (slot) slot->extra = address;
    return KEEP;
}

// Type 0 is a read that has no result yet. It comes again with its result.
int on_mmio(struct kvm_mmio *event) { return event->type ? count_access(event->gpa) : KEEP; }

// On Intel, KVM passes a write to a virtio queue's doorbell on without emulating it.
int on_fast_mmio(struct kvm_fast_mmio *event) { return count_access(event->gpa); }
