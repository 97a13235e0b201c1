// Goes before each part, with the part's name for PART. Parts share no map, so one that fails or
// overflows leaves the others whole.
#undef setting
#undef add_one
#undef stored
#undef tally
#define setting PART_setting
#define add_one PART_add_one
#define stored PART_stored
#define tally PART_tally

BPF_HASH(PART_tallies, struct key_t, struct tally_t, SIZE_PART_tallies);
BPF_ARRAY(PART_settings, u64, SLOTS);
BPF_PERCPU_ARRAY(PART_counters, u64, SLOTS);

static __always_inline u64 setting(int index) {
    u64 *value = PART_settings.lookup(&index);
    return value ? *value : 0;
}

static __always_inline void add_one(int index) {
    u64 *value = PART_counters.lookup(&index);
    if (value) ++*value;
}

// Takes the result of an update or an insert, and the map's FULL_ counter.
static __always_inline void stored(int result, int counter) {
    if (result == -E2BIG) add_one(counter);
}

static __always_inline struct tally_t *tally(u32 kind, u32 who, u32 a, u32 b, u64 n, u64 ns) {
    struct key_t key = {kind, who, a, b};
    struct tally_t *found = PART_tallies.lookup(&key);
    if (!found) {
        struct tally_t zero = {};
        stored(PART_tallies.insert(&key, &zero), FULL_PART_tallies);
        found = PART_tallies.lookup(&key);
    }
    if (!found) {
        add_one(COUNTER_LOST);
        return NULL;
    }
    __sync_fetch_and_add(&found->count, n);
    // LLVM 11 turns an atomic addition of a constant 0 into an atomic OR, and then aborts on it.
    if (ns) __sync_fetch_and_add(&found->total_ns, n * ns);
    if (ns > found->max_ns) found->max_ns = ns;
    return found;
}
