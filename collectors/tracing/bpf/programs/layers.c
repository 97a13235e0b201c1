// The steps of one VM's disk requests outside QEMU's own accounting: from the guest's write to its
// doorbell, through the virtqueue, to the interrupt.
//
// Which address is a disk's doorbell is not known at first. Each request votes for the write that
// came last before it, and the agent adds the most frequent ones to the doorbells map.
#define NEARBY_NS 1000000

struct trip_t { u64 rung_ns, interrupted_ns; u32 doorbell, ringer; };
struct thread_t { u64 left_ns, popped_ns, done_ns, notified_ns; };
struct registers_t { u64 words[32]; };

BPF_ARRAY(trips, struct trip_t, 1);
BPF_HASH(doorbells, u32, u8, SIZE_doorbells);
BPF_HASH(threads, u32, struct thread_t, SIZE_threads);
BPF_HASH(cookies, u64, u64, SIZE_cookies);

// NULL for a thread of any other process.
static __always_inline struct thread_t *own_thread(void) {
    u64 id = bpf_get_current_pid_tgid();
    if (id >> 32 != setting(SETTING_TARGET)) return NULL;
    u32 tid = id;
    struct thread_t *own = threads.lookup(&tid);
    if (own) return own;
    struct thread_t zero = {};
    stored(threads.insert(&tid, &zero), FULL_threads);
    return threads.lookup(&tid);
}

static __always_inline struct trip_t *the_trip(void) {
    int zero = 0;
    return trips.lookup(&zero);
}

static __always_inline void step(u32 which, u64 ns) { tally(KIND_STEP, 0, which, 0, 1, ns); }

static __always_inline int ring(u32 doorbell) {
    struct thread_t *own = own_thread();
    struct trip_t *trip = the_trip();
    if (!own || !trip) return KEEP;
    bool learned = setting(SETTING_LEARNED);
    if (learned && !doorbells.lookup(&doorbell)) return KEEP;
    trip->rung_ns = bpf_ktime_get_ns();
    trip->doorbell = doorbell;
    trip->ringer = bpf_get_current_pid_tgid();
    if (learned && own->left_ns) step(STEP_TO_KVM, trip->rung_ns - own->left_ns);
    return KEEP;
}

// The doorbells of a device's queues share a page.
#define PAGE_OF(address) ((u32)((address) >> 12) | 1U << 31)
int on_port(struct kvm_pio *event) { return event->rw ? ring(event->port) : KEEP; }
int on_mmio(struct kvm_mmio *event) { return event->type == 2 ? ring(PAGE_OF(event->gpa)) : KEEP; }
int on_fast_mmio(struct kvm_fast_mmio *event) { return ring(PAGE_OF(event->gpa)); }

int on_exit(void *event) {
    struct thread_t *own = own_thread();
    if (own) own->left_ns = bpf_ktime_get_ns();
    return KEEP;
}

int on_entry(void *event) {
    struct thread_t *own = own_thread();
    struct trip_t *trip = the_trip();
    if (!own || !trip) return KEEP;
    own->left_ns = 0;
    u64 interrupted_ns = trip->interrupted_ns;
    if (interrupted_ns && trip->ringer == (u32)bpf_get_current_pid_tgid()) {
        step(STEP_TO_GUEST, bpf_ktime_get_ns() - interrupted_ns);
        trip->interrupted_ns = 0;
    }
    return KEEP;
}

int on_pop(void *registers) {
    struct thread_t *own = own_thread();
    if (own) own->popped_ns = bpf_ktime_get_ns();
    return KEEP;
}

int on_start(struct registers_t *registers) {
    struct thread_t *own = own_thread();
    struct trip_t *trip = the_trip();
    if (!own || !trip) return KEEP;
    u64 now = bpf_ktime_get_ns(), cookie = registers->words[SECOND_ARGUMENT];
    stored(cookies.update(&cookie, &now), FULL_cookies);
    u64 popped_ns = own->popped_ns, rung_ns = trip->rung_ns;
    if (!popped_ns) return KEEP;
    step(STEP_SUBMIT, now - popped_ns);
    if (rung_ns && rung_ns < popped_ns) {
        if (setting(SETTING_LEARNED)) step(STEP_WAKE, popped_ns - rung_ns);
        else tally(KIND_VOTE, 0, trip->doorbell, 0, 1, 0);
    }
    own->popped_ns = trip->rung_ns = 0;
    return KEEP;
}

int on_done(struct registers_t *registers) {
    struct thread_t *own = own_thread();
    struct trip_t *trip = the_trip();
    if (!own || !trip) return KEEP;
    u64 now = bpf_ktime_get_ns(), cookie = registers->words[SECOND_ARGUMENT];
    u64 *started_ns = cookies.lookup(&cookie);
    if (started_ns) {
        tally(KIND_REQUEST, 0, 0, bucket_of(now - *started_ns), 1, now - *started_ns);
        cookies.delete(&cookie);
    }
    own->done_ns = now;
    trip->rung_ns = 0;  // QEMU had polled that request before its doorbell was seen.
    return KEEP;
}

int on_notify(void *registers) {
    struct thread_t *own = own_thread();
    if (own) own->notified_ns = bpf_ktime_get_ns();
    return KEEP;
}

int on_interrupt(void *raw) {
    struct thread_t *own = own_thread();
    struct trip_t *trip = the_trip();
    if (!own || !trip || !own->notified_ns) return 0;
    u64 now = bpf_ktime_get_ns(), notified_ns = own->notified_ns;
    own->notified_ns = 0;
    // The guest had asked for no interrupt, or this one is another device's.
    if (now - notified_ns > NEARBY_NS || now - own->done_ns > NEARBY_NS) return 0;
    if (own->done_ns < notified_ns) step(STEP_COMPLETE, notified_ns - own->done_ns);
    step(STEP_SIGNAL, now - notified_ns);
    u32 ringer = trip->ringer;
    struct thread_t *vcpu = threads.lookup(&ringer);
    if (vcpu && vcpu->left_ns) trip->interrupted_ns = now;
    return 0;
}
