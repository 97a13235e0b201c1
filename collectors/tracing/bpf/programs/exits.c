// Exits by thread and reason, and the time until the guest runs again.
struct exit_t { u64 left_ns, user_ns; u32 isa, reason, user_reason, pad; };

BPF_TABLE("lru_hash", u32, struct exit_t, exits, 8192);

// NULL outside a window.
static __always_inline struct exit_t *own_exit(u32 tid, u64 opened_ns) {
    if (!opened_ns) return NULL;
    count(COUNTER_EXITS);
    struct exit_t zero = {};
    return exits.lookup_or_try_init(&tid, &zero);
}

int on_exit(struct kvm_exit *event) {
    u32 tid = bpf_get_current_pid_tgid();
    struct exit_t *own = own_exit(tid, setting(SETTING_EXITS_OPENED));
    if (!own) return KEEP;
    own->isa = event->isa;
    own->reason = event->exit_reason;
    tally(KIND_EXIT, tid, own->isa, own->reason, 1, 0);
    own->left_ns = bpf_ktime_get_ns();
    return KEEP;
}

int on_entry(void *event) {
    u32 tid = bpf_get_current_pid_tgid();
    u64 opened_ns = setting(SETTING_EXITS_OPENED);
    struct exit_t *own = own_exit(tid, opened_ns);
    if (!own || own->left_ns < opened_ns) return KEEP;
    tally(KIND_EXIT_TIME, tid, own->isa, own->reason, 1, bpf_ktime_get_ns() - own->left_ns);
    own->left_ns = 0;
    return KEEP;
}

int on_user_exit(struct kvm_userspace_exit *event) {
    u32 tid = bpf_get_current_pid_tgid();
    struct exit_t *own = own_exit(tid, setting(SETTING_EXITS_OPENED));
    if (!own) return KEEP;
    own->user_reason = event->errno < 0 ? event->errno : event->reason;
    tally(KIND_USER_EXIT, tid, 0, own->user_reason, 1, 0);
    own->user_ns = bpf_ktime_get_ns();
    return KEEP;
}

// KVM loads the guest's FPU state when QEMU hands the vCPU back.
int on_fpu(struct kvm_fpu *event) {
    if (!event->load) return KEEP;
    u32 tid = bpf_get_current_pid_tgid();
    u64 opened_ns = setting(SETTING_EXITS_OPENED);
    struct exit_t *own = own_exit(tid, opened_ns);
    if (!own || own->user_ns < opened_ns) return KEEP;
    tally(KIND_USER_TIME, tid, 0, own->user_reason, 1, bpf_ktime_get_ns() - own->user_ns);
    own->user_ns = 0;
    return KEEP;
}

int on_port(struct kvm_pio *event) {
    if (!setting(SETTING_EXITS_OPENED)) return KEEP;
    count(COUNTER_EXITS);
    // A guest chooses its ports, and must not fill the map with them.
    u32 tid = bpf_get_current_pid_tgid();
    struct tally_t *slot = tally(KIND_PORT, tid, event->port % 61, 0, 1, 0);
    if (slot) slot->extra = event->port;
    return KEEP;
}
