// Stacks on the CPU, waits for kernel locks, and the system calls of VMs.
#define USER_STACK (1 << 8)

struct wait_t { u64 since_ns, lock; int stack; u32 pad; };
struct call_t { u64 since_ns, number; };

BPF_STACK_TRACE(stacks, SIZE_stacks);
BPF_HASH(watched, u32, u8, SIZE_watched);
BPF_HASH(waits, u64, struct wait_t, SIZE_waits);
BPF_HASH(calls, u32, struct call_t, SIZE_calls);

static __always_inline bool is_target(u64 id) {
    u64 target = setting(SETTING_TARGET);
    return !target || id >> 32 == target;
}

int on_tick(void *context) {
    u64 id = bpf_get_current_pid_tgid();
    if (!is_target(id)) return 0;
    int kernel = -14, user = -14;  // EFAULT: no such stack.
    if (id) {
        kernel = stacks.get_stackid(context, 0);
        user = stacks.get_stackid(context, USER_STACK);
    }
    struct tally_t *found = tally(KIND_STACK, id, kernel, user, 1, 0);
    if (found) {
        found->extra = id >> 32;
        bpf_get_current_comm(found->comm, 16);
    }
    return 0;
}

// Each CPU has an idle task, and all have the id 0.
static __always_inline u64 task_of(u64 id) { return id ? id : bpf_get_smp_processor_id(); }

int on_contention(struct raw_t *raw) {
    u64 id = bpf_get_current_pid_tgid(), task = task_of(id);
    if (!is_target(id) || waits.lookup(&task)) return 0;  // A mutex spins, then sleeps.
    struct wait_t wait = {bpf_ktime_get_ns(), raw->args[0], stacks.get_stackid(raw, 0)};
    stored(waits.update(&task, &wait), FULL_waits);
    return 0;
}

int on_acquired(struct raw_t *raw) {
    u64 task = task_of(bpf_get_current_pid_tgid());
    struct wait_t *wait = waits.lookup(&task);
    if (!wait || wait->lock != raw->args[0]) return 0;
    tally(KIND_LOCK, 0, wait->stack, 0, 1, bpf_ktime_get_ns() - wait->since_ns);
    waits.delete(&task);
    return 0;
}

int on_call(struct raw_t *raw) {
    u64 id = bpf_get_current_pid_tgid();
    u32 tid = id, tgid = id >> 32;
    if (!watched.lookup(&tgid)) return 0;
    struct call_t call = {bpf_ktime_get_ns(), raw->args[1]};
    stored(calls.update(&tid, &call), FULL_calls);
    return 0;
}

int on_return(struct raw_t *raw) {
    u64 id = bpf_get_current_pid_tgid();
    u32 tid = id;
    struct call_t *call = calls.lookup(&tid);
    if (!call) return 0;
    u64 ns = bpf_ktime_get_ns() - call->since_ns;
    struct tally_t *found = tally(KIND_CALL, tid, call->number, 0, 1, ns);
    calls.delete(&tid);
    if (found) {
        found->extra = id >> 32;
        bpf_get_current_comm(found->comm, 16);
    }
    return 0;
}
