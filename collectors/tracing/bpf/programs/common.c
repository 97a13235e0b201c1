// Goes before all parts. The KIND_, SETTING_ and COUNTER_ numbers come from tallies.py, each map's
// SIZE_ and FULL_ from its part, and a struct for each tracepoint from its format file.
//
// A tracepoint program returns KEEP: 0 would hide the event from perf. The kernel also hides an
// event from perf when it interrupts such a program, so whatever can fire in an interrupt is a raw
// tracepoint instead, which perf never notices.
#define KEEP 1
#define E2BIG 7

struct raw_t { u64 args[4]; };
struct key_t { u32 kind, who, a, b; };
struct tally_t { u64 count, total_ns, max_ns, extra; char comm[16]; };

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
