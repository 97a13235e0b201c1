// Goes before every program. The KIND_, SETTING_ and COUNTER_ numbers come from tallies.py, and a
// struct for each tracepoint from its format file.
//
// A tracepoint program returns KEEP: 0 would hide the event from perf. The kernel also hides an
// event from perf when it interrupts such a program, so whatever can fire in an interrupt is a raw
// tracepoint instead, which perf never notices.
#define KEEP 1

struct raw_t { u64 args[4]; };
struct key_t { u32 kind, who, a, b; };
struct tally_t { u64 count, total_ns, max_ns, extra; char comm[16]; };

BPF_HASH(tallies, struct key_t, struct tally_t, TALLIES);
BPF_ARRAY(settings, u64, 8);
BPF_PERCPU_ARRAY(counters, u64, 8);

static __always_inline u64 setting(int index) {
    u64 *value = settings.lookup(&index);
    return value ? *value : 0;
}

static __always_inline void count(int index) {
    u64 *value = counters.lookup(&index);
    if (value) ++*value;
}

static __always_inline struct tally_t *tally(u32 kind, u32 who, u32 a, u32 b, u64 n, u64 ns) {
    struct key_t key = {kind, who, a, b};
    struct tally_t zero = {};
    struct tally_t *found = tallies.lookup_or_try_init(&key, &zero);
    if (!found) {
        count(COUNTER_LOST);
        return NULL;
    }
    __sync_fetch_and_add(&found->count, n);
    __sync_fetch_and_add(&found->total_ns, n * ns);
    if (ns > found->max_ns) found->max_ns = ns;
    return found;
}

// As bucket_of in sample/trace.py: eight for each doubling of the microseconds.
static __always_inline u32 bucket_of(u64 ns) {
    u64 us = ns / 1000;
    if (us < 2 || us >> 40) return us < 2 ? 0 : 40 * 8;
    u32 octave = bpf_log2l(us) - 1;
    u64 m = (us << 16) >> octave;
    // Without branches, of which the verifier would have to follow every combination.
#define FROM(edge) (((edge) - 1 - m) >> 63)
    return octave * 8 + FROM(71468) + FROM(77936) + FROM(84990) + FROM(92682) + FROM(101071)
        + FROM(110218) + FROM(120194);
}
