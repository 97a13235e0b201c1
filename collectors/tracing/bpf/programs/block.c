// Requests from allocation to issue to completion. The AT_ offsets come from the kernel's BTF.
#define READ_AT(type, base, offset) \
    ({ type value = 0; bpf_probe_read_kernel(&value, sizeof(type), (void *)(base) + (offset)); value; })

struct place_t { u64 sector; u64 device; };
struct origin_t { u64 time_ns; u64 tgid; char comm[16]; };
struct flight_t { struct place_t place; u64 issued_ns; u32 bytes, weight; };
struct tuning_t { u32 mask, spot_mask; };
struct pattern_t { u64 requests, sequential, spot_count, ends[4], spots[SPOTS]; };

// Nothing removes the origin of a request that is merged into another, so old ones are evicted.
BPF_TABLE("lru_hash", struct place_t, struct origin_t, origins, SIZE_origins);
BPF_HASH(flights, u64, struct flight_t, SIZE_flights);
BPF_HASH(tunings, u32, struct tuning_t, SIZE_tunings);
BPF_HASH(patterns, u32, struct pattern_t, SIZE_patterns);

// At high rates, only some sectors are traced, which leaves the other devices exact.
static __always_inline bool is_followed(u64 sector, u32 mask) {
    return !((sector * 0x9e3779b97f4a7c15ULL) >> 44 & mask);
}

// This runs in the task that submits; the issue may be left to a kworker.
int on_getrq(struct block_getrq *event) {
    if (!setting(SETTING_OPENED)) return KEEP;
    u32 device = event->dev, tgid = bpf_get_current_pid_tgid() >> 32;
    if (!event->nr_sector) {
        struct tally_t *flushes = tally(KIND_FLUSH, tgid, device, 0, 1, 0);
        if (flushes) bpf_get_current_comm(flushes->comm, 16);
        return KEEP;
    }
    struct tuning_t *tuning = tunings.lookup(&device);
    if (tuning && !is_followed(event->sector, tuning->mask)) return KEEP;
    struct place_t place = {event->sector, device};
    struct origin_t origin = {bpf_ktime_get_ns(), tgid};
    bpf_get_current_comm(origin.comm, 16);
    origins.update(&place, &origin);
    return KEEP;
}

static __always_inline void note_pattern(u32 device, u64 sector, u32 bytes, u64 write, u32 mask) {
    struct pattern_t *pattern = patterns.lookup(&device);
    if (!pattern) {  // The agent creates it, as it is too large for the BPF stack.
        tally(KIND_NEW_DEVICE, 0, device, 0, 1, 0);
        return;
    }
    u64 end = sector + (bytes >> 9), stream = pattern->requests++, continues = 1;
    if (pattern->ends[0] == sector) stream = 0;
    else if (pattern->ends[1] == sector) stream = 1;
    else if (pattern->ends[2] == sector) stream = 2;
    else if (pattern->ends[3] == sector) stream = 3;
    else continues = 0;
    pattern->sequential += continues;
    pattern->ends[stream & 3] = end;
    if (bpf_get_prandom_u32() & mask) return;
    u64 sectors = bytes >> 9 > 0xffff ? 0xffff : bytes >> 9;
    pattern->spots[pattern->spot_count++ & (SPOTS - 1)] = sector << 17 | sectors << 1 | write;
}

int on_issue(struct raw_t *raw) {
    u64 request = raw->args[ISSUE_ARGUMENT];
    // If the completion of its last use was missed, this one must not be taken for that.
    if (flights.lookup(&request)) flights.delete(&request);
    if (!setting(SETTING_OPENED)) return 0;
    add_one(COUNTER_EVENTS);
    u32 bytes = READ_AT(u32, request, AT_request___data_len);
    u32 operation = READ_AT(u32, request, AT_request_cmd_flags) & 0xff;
    if (!bytes || operation > 1) return 0;  // Only reads and writes.
#ifdef AT_request_rq_disk
    u64 disk = READ_AT(u64, request, AT_request_rq_disk);
#else
    u64 disk = READ_AT(u64, READ_AT(u64, request, AT_request_q), AT_request_queue_disk);
#endif
    if (!disk) return 0;
    u32 device = READ_AT(u32, disk, AT_gendisk_major) << 20;
    device |= READ_AT(u32, disk, AT_gendisk_first_minor);
    u64 sector = READ_AT(u64, request, AT_request___sector);
    struct tuning_t *tuning = tunings.lookup(&device);
    u32 mask = tuning ? tuning->mask : 0;
    note_pattern(device, sector, bytes, operation, tuning ? tuning->spot_mask : 0);
    if (is_followed(sector, mask)) {
        struct flight_t flight = {{sector, device}, bpf_ktime_get_ns(), bytes, mask + 1};
        stored(flights.update(&request, &flight), FULL_flights);
    }
    return 0;
}

// It goes on after a window has ended, or the slow requests would be missed.
int on_complete(struct raw_t *raw) {
    u64 request = raw->args[0];
    struct flight_t *found = flights.lookup(&request);
    if (!found) return 0;
    struct flight_t flight = *found;
    flights.delete(&request);
    u64 now = bpf_ktime_get_ns(), ns = now - flight.issued_ns;
    u32 device = flight.place.device, weight = flight.weight;
    struct origin_t *origin = origins.lookup(&flight.place);
    if (!origin || origin->time_ns > flight.issued_ns) {  // Merged, cloned, or one of two.
        tally(KIND_DEVICE, 0, device, bucket_of(ns), weight, ns);
        return 0;
    }
    u32 tgid = origin->tgid;
    u64 queue_ns = flight.issued_ns - origin->time_ns;
    tally(KIND_DEVICE, tgid, device, bucket_of(ns), weight, ns);
    tally(KIND_QUEUE, tgid, device, bucket_of(queue_ns), weight, queue_ns);
    ns += queue_ns;
    struct tally_t *host = tally(KIND_HOST, tgid, device, bucket_of(ns), weight, ns);
    if (host) {
        __sync_fetch_and_add(&host->extra, (u64)flight.bytes * weight);
        __builtin_memcpy(host->comm, origin->comm, 16);
    }
    origins.delete(&flight.place);
    return 0;
}
