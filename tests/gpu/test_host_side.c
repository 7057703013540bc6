/* Tests the CPU operations on buffers, and the staged copy with a mock copy engine that completes
 * late. */
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "gpu/numa.h"
#include "placement/binding.h"
#include "unit/check.h"

static struct transfer {
    void *target;
    const void *source;
    uint64_t size;
    int remaining_polls;
} queued, transfers[EVENT_COUNT];

void gpu_copy(int stream, void *target, const void *source, uint64_t size) {
    queued = (struct transfer){target, source, size, 3 + stream};
}

void gpu_record_event(int stream, int event) {
    CHECK(stream == STREAM_MAIN && !transfers[event].size);
    transfers[event] = queued;
}

/* Copies only on completion, which exposes a slot that is reused or read too early. */
bool gpu_is_event_complete(int event) {
    struct transfer *transfer = &transfers[event];
    if (transfer->remaining_polls-- > 0)
        return false;
    memcpy(transfer->target, transfer->source, transfer->size);
    transfer->size = 0;
    return true;
}

enum { THREADS = 3 };
static const uint64_t sizes[] = {1, 3, 4, 4099, MIB / 8, MIB + 5, 2 * STAGING_BYTES + 12345};

static void test_fill_matches_content_definition(void) {
    enum { WORDS = 2000001 };
    uint32_t *words = alloc_zeroed(WORDS, 4);
    for (enum content_kind kind = CONTENT_PATTERN; kind <= CONTENT_WORD; kind++) {
        struct content content = {kind, 0xc0ffee, kind == CONTENT_FLOATS ? 7 : 0};
        size_t mismatch_count = 0;
        host_fill(words, 4 * WORDS, content, THREADS);
        for (size_t i = 0; i < WORDS; i++)
            mismatch_count += words[i] != content_get_word(content, i);
        CHECK(mismatch_count == 0);
    }
    struct content pattern = {CONTENT_PATTERN, 1, 0};
    CHECK(content_get_word(pattern, 5) != content_get_word(pattern, 5 + GIB));
    CHECK(content_get_word(pattern, 5) != content_get_word(pattern, 5 + 4 * GIB));
    free(words);
}

static void test_verification_locates_a_wrong_byte(uint64_t size) {
    struct content content = {CONTENT_FLOATS, (uint32_t)size, 0};
    struct error err;
    uint8_t *bytes = host_alloc(size, &err);
    host_fill(bytes, size, content, THREADS);
    host_increment_floats(bytes, size);
    CHECK(host_verify_content(bytes, size, content, THREADS).bytes > size / 8);
    content.added++;
    CHECK(!host_verify_content(bytes, size, content, THREADS).bytes);
    const uint64_t offsets[] = {0, size / 2, size - 1};
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        bytes[offsets[i]] ^= 0x10;
        struct mismatch mismatch_count = host_verify_content(bytes, size, content, THREADS);
        CHECK(mismatch_count.bytes == 1 &&
              mismatch_count.first ==
                  mismatch_make_key(offsets[i], bytes[offsets[i]] ^ 0x10, bytes[offsets[i]]));
        bytes[offsets[i]] ^= 0x10;
    }
    host_free(bytes);
}

static void test_float_increments_saturate(void) {
    float value = 0;
    struct content content = {CONTENT_FLOATS, 0, (1 << 24) - 2};
    host_fill(&value, 4, content, THREADS);
    for (int i = 0; i < 5; i++, content.added++)
        host_increment_floats(&value, 4);
    CHECK(!host_verify_content(&value, 4, content, THREADS).bytes);
}

static void test_staged_copy(uint64_t size, bool to_device) {
    struct content content = {CONTENT_PATTERN, (uint32_t)size + to_device, 0};
    char *source = alloc_zeroed(size, 1), *target = alloc_zeroed(size, 1);
    host_fill(source, size, content, THREADS);
    gpu_copy_staged(target, source, size, to_device);
    CHECK(!host_verify_content(target, size, content, THREADS).bytes);
    free(source);
    free(target);
}

static void test_thread_pool_increments_every_word(uint64_t size) {
    struct content content = {CONTENT_PATTERN, 0xfffffffe, 0};
    struct mask cpus = binding_get_allowed_cpus();
    struct error err;
    uint64_t half = (size + 15) / 16 * 16;
    char *memory = numa_allocate_buffer(0, 2 * half, content, THREADS, &err);
    CHECK(numa_pool_start_threads(&cpus) >= 1);
    for (uint64_t pass = 0; pass < 4; pass++, content.key++)
        numa_pool_increment_words(memory + (pass + 1) % 2 * half, memory + pass % 2 * half, size);
    numa_pool_stop_threads();
    CHECK(!host_verify_content(memory, size, content, THREADS).bytes);
    struct mask after = binding_get_allowed_cpus(), none = mask_from_index(MASK_BITS - 1);
    CHECK(memcmp(&after, &cpus, sizeof cpus) == 0 && numa_pool_start_threads(&none) == 0);
    numa_free_buffer(memory, 2 * half);
}

static void test_actual_page_placement_is_reported(void) {
    enum { NO_SUCH_NODE = 1000 };
    struct error err;
    int other = -1;
    char *memory = numa_allocate_buffer(NO_SUCH_NODE, 5 * MIB + 1, (struct content){}, 1, &err);
    double fraction = numa_get_resident_fraction(memory, 5 * MIB + 1, NO_SUCH_NODE, &other);
    if (host_get_numa_node(memory) < 0) {
        CHECK(isnan(fraction));
    } else {
        CHECK(fraction == 0 && other == host_get_numa_node(memory + 5 * MIB));
        CHECK(numa_get_resident_fraction(memory + 5 * MIB, 1, other, &other) == 1);
    }
    numa_free_buffer(memory, 5 * MIB + 1);
}

int main(void) {
    test_actual_page_placement_is_reported();
    test_fill_matches_content_definition();
    test_float_increments_saturate();
    struct error err;
    void *ring = alloc_zeroed(STAGING_BYTES, 1);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        test_verification_locates_a_wrong_byte(sizes[i]);
        test_thread_pool_increments_every_word(sizes[i]);
        CHECK(gpu_start_staging(ring, 1 + (unsigned)i / 2, &err));
        test_staged_copy(sizes[i], true);
        test_staged_copy(sizes[i], false);
    }
    free(ring);
    return check_report_results();
}
