// Waits for the kernel's sleeping locks, by process and lock.
#define SPINS 1
#define MUTEX 32

struct lock_wait_t { u64 since_ns, lock; };

BPF_HASH(lock_waits, u32, struct lock_wait_t, SIZE_lock_waits);

int on_lock_wait(struct raw_t *raw) {
    u64 opened_ns = setting(SETTING_OPENED);
    if (!opened_ns) return 0;
    add_one(COUNTER_EVENTS);
    if (raw->args[1] & SPINS && !(raw->args[1] & MUTEX)) return 0;
    u32 tid = bpf_get_current_pid_tgid();
    struct lock_wait_t wait = {bpf_ktime_get_ns(), raw->args[0]}, *known = lock_waits.lookup(&tid);
    // A mutex begins twice: it spins, and then it sleeps.
    if (known && known->lock == wait.lock && known->since_ns >= opened_ns) return 0;
    stored(lock_waits.update(&tid, &wait), FULL_lock_waits);
    return 0;
}

int on_lock_taken(struct raw_t *raw) {
    u64 opened_ns = setting(SETTING_OPENED);
    if (!opened_ns) return 0;
    u64 id = bpf_get_current_pid_tgid();
    u32 tid = id;
    struct lock_wait_t *wait = lock_waits.lookup(&tid);
    if (!wait || wait->lock != raw->args[0]) return 0;
    u64 lock = wait->lock, since_ns = wait->since_ns, ns = bpf_ktime_get_ns() - since_ns;
    lock_waits.delete(&tid);
    if (since_ns < opened_ns || ns < 20000) return 0;
    struct tally_t *found = tally(KIND_LOCK, id >> 32, lock >> 32, lock, 1, ns);
    if (found) bpf_get_current_comm(found->comm, 16);
    return 0;
}
