/* Compares the kernels with the CPU, so that a bug shared by a writer and the verifier is detected.
 * The argument "small" omits the large sizes, for compute-sanitizer. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "gpu/gpu.h"
#include "unit/check.h"

static struct error err;

struct buffers {
    uint64_t size;
    char *first, *second; /* on the device, of exactly that size */
    char *host;
};

static bool device_matches(const struct buffers *buffers, const char *device,
                           struct content content) {
    gpu_sync_stream(STREAM_MAIN);
    gpu_copy_sync(buffers->host, device, buffers->size);
    return !host_verify_content(buffers->host, buffers->size, content, 16).bytes;
}

static struct mismatch verify_first(const struct buffers *buffers, struct content content) {
    gpu_verify_content(buffers->first, buffers->size, content);
    return gpu_take_mismatch();
}

static void test_writers_cover_every_byte(const struct buffers *buffers) {
    struct content content = {CONTENT_PATTERN, 1, 0};
    for (unsigned block_threads = 256; block_threads <= 1024; block_threads *= 4) {
        content.key += 0x01010101;
        gpu_fill_naive(buffers->first, buffers->size, content, block_threads);
        CHECK(device_matches(buffers, buffers->first, content));
    }
    if (gpu_has_tma()) {
        content = (struct content){CONTENT_COMPLEMENT, content.key, 0};
        gpu_fill(buffers->first, buffers->size, content);
        gpu_copy_tma(buffers->second, buffers->first, buffers->size);
        CHECK(device_matches(buffers, buffers->second, content));
        content.kind = CONTENT_PATTERN;
    }
    for (int remote = 0; remote < 2; remote++) {
        content.key += 0x01010101;
        gpu_fill(buffers->first, buffers->size, content);
        gpu_copy_kernel(buffers->second, buffers->first, buffers->size, remote);
        CHECK(device_matches(buffers, buffers->second, content));
    }
    char *third_pattern = gpu_alloc(MEMORY_DEVICE, buffers->size, &err);
    for (enum link link = LINK_PCIE; link <= LINK_NVLINK; link++) {
        content.key += 0x01010101;
        gpu_fill(buffers->first, buffers->size, content);
        gpu_copy_bidirectional(buffers->second, buffers->first, third_pattern, buffers->first,
                               buffers->size, link);
        CHECK(device_matches(buffers, buffers->second, content) &&
              device_matches(buffers, third_pattern, content));
    }
    gpu_free(MEMORY_DEVICE, third_pattern);
    content.kind = CONTENT_FLOATS;
    gpu_fill(buffers->first, buffers->size, content);
    gpu_increment_floats(buffers->first, buffers->size);
    content.added++;
    CHECK(device_matches(buffers, buffers->first, content));
}

static void test_verifier_locates_a_wrong_byte(const struct buffers *buffers,
                                               enum content_kind kind) {
    struct content content = {kind, 0x12345678, 0};
    const uint64_t offsets[] = {0, buffers->size / 3, buffers->size / 2,
                                buffers->size - buffers->size / 8 - 1, buffers->size - 1};
    gpu_fill(buffers->first, buffers->size, content);
    CHECK(!verify_first(buffers, content).bytes);
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
        uint8_t byte = 0;
        gpu_copy_sync(&byte, buffers->first + offsets[i], 1);
        gpu_set_bytes(buffers->first + offsets[i], byte ^ 0x20, 1);
        struct mismatch found = verify_first(buffers, content);
        CHECK(found.bytes == 1 && found.first == mismatch_make_key(offsets[i], byte, byte ^ 0x20));
        gpu_set_bytes(buffers->first + offsets[i], byte, 1);
        CHECK(!verify_first(buffers, content).bytes);
    }
}

static void test_verifier_count_matches_the_cpu(const struct buffers *buffers) {
    struct content stored = {CONTENT_PATTERN, 1, 0}, expected = {CONTENT_PATTERN, 0x30001, 0};
    gpu_fill(buffers->first, buffers->size, stored);
    struct mismatch found = verify_first(buffers, expected);
    if (buffers->size > GIB) {
        CHECK(found.bytes >= buffers->size / 4 && found.first == mismatch_make_key(2, 3, 0));
    } else if (CHECK(device_matches(buffers, buffers->first, stored))) {
        struct mismatch by_cpu = host_verify_content(buffers->host, buffers->size, expected, 16);
        CHECK(found.bytes == by_cpu.bytes && found.first == by_cpu.first);
    }
}

static void test_size(uint64_t size) {
    struct buffers buffers = {size, gpu_alloc(MEMORY_DEVICE, size, &err),
                              gpu_alloc(MEMORY_DEVICE, size, &err), alloc_zeroed(size, 1)};
    if (CHECK(buffers.first && buffers.second)) {
        test_writers_cover_every_byte(&buffers);
        test_verifier_locates_a_wrong_byte(&buffers, CONTENT_PATTERN);
        test_verifier_locates_a_wrong_byte(&buffers, CONTENT_WORD);
        test_verifier_locates_a_wrong_byte(&buffers, CONTENT_COMPLEMENT);
        test_verifier_count_matches_the_cpu(&buffers);
    }
    gpu_free(MEMORY_DEVICE, buffers.first);
    gpu_free(MEMORY_DEVICE, buffers.second);
    free(buffers.host);
    CHECK(!gpu_take_error(&err));
}

static struct soak_counters launch_soak(const struct buffers *buffers, uint32_t from, uint32_t to) {
    struct soak_counters counters;
    gpu_launch_soak(buffers->first, buffers->size, (struct content){CONTENT_PATTERN, from, 0},
                    (struct content){CONTENT_PATTERN, to, 0}, (void *)buffers->second);
    gpu_sync_stream(STREAM_MAIN);
    gpu_copy_sync(&counters, buffers->second, sizeof counters);
    return counters;
}

static void test_soak_verifies_memory_and_arithmetic(uint64_t size) {
    struct buffers buffers = {size, gpu_alloc(MEMORY_DEVICE, size, &err),
                              gpu_alloc(MEMORY_DEVICE, sizeof(struct soak_counters), &err),
                              alloc_zeroed(size, 1)};
    struct content third_pattern = {CONTENT_PATTERN, 3, 0};
    gpu_set_bytes(buffers.second, 0, sizeof(struct soak_counters));
    gpu_fill(buffers.first, size, (struct content){CONTENT_PATTERN, 1, 0});
    struct soak_counters first = launch_soak(&buffers, 1, 2),
                         counters = launch_soak(&buffers, 2, 3);
    CHECK(device_matches(&buffers, buffers.first, third_pattern) && !counters.mismatch.bytes &&
          !counters.wrong_results);
    CHECK(first.operations && counters.operations > first.operations &&
          counters.result == first.result);

    uint8_t byte = content_get_byte(third_pattern, size - 5, size);
    gpu_set_bytes(buffers.first + size - 5, byte ^ 0x20, 1);
    counters = launch_soak(&buffers, 3, 4);
    CHECK(counters.mismatch.bytes == 1 &&
          counters.mismatch.first == mismatch_make_key(size - 5, byte, byte ^ 0x20));

    /* Corrupts the reference checksum. */
    gpu_set_bytes(buffers.second + offsetof(struct soak_counters, result),
                  (uint8_t)~counters.result, 1);
    CHECK(!counters.wrong_results && launch_soak(&buffers, 4, 5).wrong_results);
    gpu_free(MEMORY_DEVICE, buffers.first);
    gpu_free(MEMORY_DEVICE, buffers.second);
    free(buffers.host);
    CHECK(!gpu_take_error(&err));
}

/* The CPU places and finds the chunks, so that a method cannot hide an error in its inverse. */
static void test_chunk_method(enum chunk_method method, uint32_t chunk_bytes,
                              uint32_t chunk_count) {
    struct chunk_layout layout = {chunk_bytes, chunk_count,
                                  method == CHUNK_STRIDED ? CHUNK_STEP_REGULAR
                                                          : CHUNK_STEP_SCATTERED};
    uint64_t size = (uint64_t)chunk_bytes * chunk_count;
    struct content content = {CONTENT_PATTERN, chunk_bytes + method, 0};
    struct buffers buffers = {size, gpu_alloc(MEMORY_DEVICE, size, &err), nullptr,
                              alloc_zeroed(size, 1)};
    char *pinned = gpu_alloc(MEMORY_PINNED, 2 * size, &err), *expected = alloc_zeroed(2 * size, 1);
    host_fill(buffers.host, size, content, 1);
    for (uint32_t i = 0; i < chunk_count; i++)
        memcpy(expected + chunk_get_host_offset(layout, i),
               buffers.host + (uint64_t)i * chunk_bytes, chunk_bytes);

    memcpy(pinned, expected, 2 * size);
    gpu_copy_chunks(method, buffers.first, pinned, layout, true);
    CHECK(device_matches(&buffers, buffers.first, content));
    memset(pinned, 0, 2 * size);
    gpu_copy_chunks(method, buffers.first, pinned, layout, false);
    gpu_sync_stream(STREAM_MAIN);
    CHECK(memcmp(pinned, expected, 2 * size) == 0);

    gpu_free(MEMORY_DEVICE, buffers.first);
    gpu_free(MEMORY_PINNED, pinned);
    free(buffers.host);
    free(expected);
    CHECK(!gpu_take_error(&err));
}

static void test_failed_allocation_leaves_the_gpu_usable(void) {
    CHECK(!gpu_alloc(MEMORY_DEVICE, UINT64_C(1) << 50, &err) &&
          strstr(err.message, "out of memory"));
    CHECK(!gpu_take_error(&err) && gpu_is_usable());
}

int main(int argc, char **argv) {
    static struct gpu_list list;
    static struct gpu_record record;
    record = gpu_record_make_unknown();
    struct gpu_capabilities capabilities;
    if (gpu_list_devices(&list, &err) == STATUS_MISSING) {
        printf("skipped: %s\n", err.message);
        return CHECK_SKIPPED;
    }
    if (!CHECK(gpu_open(0, &record, &capabilities, &err)))
        return check_report_results();
    const uint64_t sizes[] = {1, 3, 4, 15, 16, 17, 4099, 16 * KIB, 5 * MIB + 7};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        test_size(sizes[i]);
    test_soak_verifies_memory_and_arithmetic(SOAK_CLAIM_BYTES);
    for (enum chunk_method method = CHUNK_LOOP; method <= CHUNK_STRIDED; method++)
        if (method != CHUNK_BATCH || capabilities.has_batch_copy) {
            test_chunk_method(method, CHUNK_ALIGNMENT, 2);
            test_chunk_method(method, 4096 + CHUNK_ALIGNMENT, CHUNK_LIST_MAX - 1);
            test_chunk_method(method, MIB, 7);
        }
    if (argc < 2 || strcmp(argv[1], "small") != 0) {
        test_failed_allocation_leaves_the_gpu_usable();
        test_soak_verifies_memory_and_arithmetic(256 * MIB + SOAK_CLAIM_BYTES);
        if (gpu_get_free_bytes() > 16 * GIB)
            test_size(4 * GIB + 4099);
    }
    return check_report_results();
}
