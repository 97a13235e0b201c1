// How long the threads of VMs wait for a CPU, and who runs meanwhile. A task is keyed by its
// address, so that no field of it need be read.
#define SLICES 8
#define BLAME_FROM_NS 50000  // A shorter wait is wakeup latency, and is not attributed.

struct waiter_t { u64 since_ns; u64 tgid; };
struct slice_t { u64 ended_ns; u64 tgid; char comm[16]; };
struct slices_t { u64 count; struct slice_t last[SLICES]; };

BPF_HASH(watched, u32, u8, SIZE_watched);
BPF_HASH(waiters, u64, struct waiter_t, SIZE_waiters);
BPF_PERCPU_ARRAY(slices, struct slices_t, 1);

int on_wakeup(struct raw_t *raw) {
    if (!setting(SETTING_OPENED)) return 0;
    u64 task = raw->args[0];
    struct waiter_t *waiter = waiters.lookup(&task);
    if (waiter) waiter->since_ns = bpf_ktime_get_ns();
    return 0;
}

int on_free(struct raw_t *raw) {
    u64 task = raw->args[0];
    waiters.delete(&task);
    return 0;
}

int on_switch(struct raw_t *raw) {
    u64 opened_ns = setting(SETTING_OPENED);
    if (!opened_ns) return 0;
    int zero = 0;
    struct slices_t *cpu = slices.lookup(&zero);
    if (!cpu) return 0;
    add_one(COUNTER_EVENTS);
    u64 now = bpf_ktime_get_ns(), id = bpf_get_current_pid_tgid(), place = ++cpu->count;
    struct slice_t *slice = &cpu->last[place & (SLICES - 1)];
    slice->ended_ns = now;
    slice->tgid = id >> 32;
    bpf_get_current_comm(slice->comm, 16);

    // If it goes to sleep, its wakeup will start the wait again.
    u32 tid = id;
    u64 leaving = raw->args[1], coming = raw->args[2];
    if (watched.lookup(&tid)) {
        struct waiter_t left = {now, id >> 32}, *known = waiters.lookup(&leaving);
        if (known) *known = left;
        else stored(waiters.update(&leaving, &left), FULL_waiters);
    }

    struct waiter_t *waiter = waiters.lookup(&coming);
    if (!waiter) return 0;
    u64 since_ns = waiter->since_ns, tgid = waiter->tgid;
    waiter->since_ns = 0;
    if (since_ns < opened_ns || since_ns > now) return 0;
    tally(KIND_WAIT, tgid, 0, bucket_of(now - since_ns), 1, now - since_ns);
    if (now - since_ns < BLAME_FROM_NS) return 0;
#pragma unroll
    for (int back = 0; back < SLICES - 1; back++) {
        slice = &cpu->last[(place - back) & (SLICES - 1)];
        u64 began_ns = cpu->last[(place - back - 1) & (SLICES - 1)].ended_ns;
        u64 held_ns = slice->ended_ns - (began_ns > since_ns ? began_ns : since_ns);
        struct tally_t *held = tally(KIND_HELD, tgid, slice->tgid, 0, 1, held_ns);
        if (held) __builtin_memcpy(held->comm, slice->comm, 16);
        if (began_ns <= since_ns) break;
    }
    return 0;
}
