/* Fills, copies and verification on the CPU. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "gpu/gpu.h"

void *host_alloc(uint64_t size, struct error *err) {
    void *memory = nullptr;
    int error_number = posix_memalign(&memory, 4096, size);
    error_set(err, "%s", strerror(error_number));
    return error_number ? nullptr : memory;
}

void host_free(void *memory) {
    free(memory);
}

/* A thread processes one chunk at a time. A chunk spans one page table, so that concurrent page
 * faults do not contend for its lock. */
enum { CHUNK_WORDS = 1 << 19, EXTRA_THREADS_MAX = 15 };

struct host_job {
    uint32_t *words;
    uint64_t count;
    struct content content;
    bool writes;
    atomic_ulong claimed;
    atomic_uint difference;
};

/* The compiler vectorises a loop once its kind is a constant and its index fits 32 bits. */
static inline __attribute__((always_inline)) uint32_t process_chunk(uint32_t *words, uint32_t count,
                                                                    struct content content,
                                                                    enum content_kind kind,
                                                                    bool writes) {
    uint32_t difference = 0;
    content.kind = kind;
    if (writes)
        for (uint32_t i = 0; i < count; i++)
            words[i] = content_get_word(content, i);
    else
        for (uint32_t i = 0; i < count; i++)
            difference |= words[i] ^ content_get_word(content, i);
    return difference;
}

static void *process_chunks(void *shared) {
    struct host_job *job = shared;
    for (uint64_t first; (first = atomic_fetch_add(&job->claimed, CHUNK_WORDS)) < job->count;) {
        uint32_t *words = job->words + first;
        uint32_t count =
            job->count - first < CHUNK_WORDS ? (uint32_t)(job->count - first) : CHUNK_WORDS;
        struct content chunk = content_skip_words(job->content, first);
        job->difference |= chunk.kind == CONTENT_PATTERN
                               ? process_chunk(words, count, chunk, CONTENT_PATTERN, job->writes)
                           : chunk.kind == CONTENT_COMPLEMENT
                               ? process_chunk(words, count, chunk, CONTENT_COMPLEMENT, job->writes)
                           : chunk.kind == CONTENT_FLOATS
                               ? process_chunk(words, count, chunk, CONTENT_FLOATS, job->writes)
                               : process_chunk(words, count, chunk, CONTENT_WORD, job->writes);
    }
    return nullptr;
}

/* Joins its threads before it returns, so none runs during a sample. Returns 0 if no mismatch was
 * found. */
static uint32_t process_buffer(void *memory, uint64_t size, struct content content, bool writes,
                               unsigned threads) {
    struct host_job job = {
        .words = memory, .count = size / 4, .content = content, .writes = writes};
    pthread_t thread_ids[EXTRA_THREADS_MAX];
    unsigned started = 0;
    while (started < EXTRA_THREADS_MAX && started + 1 < threads &&
           started + 1 < job.count / CHUNK_WORDS &&
           pthread_create(&thread_ids[started], nullptr, process_chunks, &job) == 0)
        started++;
    process_chunks(&job);
    while (started)
        pthread_join(thread_ids[--started], nullptr);
    for (uint64_t offset = size - size % 4; offset < size; offset++)
        if (writes)
            ((uint8_t *)memory)[offset] = content_get_byte(content, offset, size);
        else
            job.difference |= ((uint8_t *)memory)[offset] ^ content_get_byte(content, offset, size);
    return job.difference;
}

void host_fill(void *target, uint64_t size, struct content content, unsigned threads) {
    process_buffer(target, size, content, true, threads);
}

/* The buffer is read a second time only after a mismatch, to locate it. */
struct mismatch host_verify_content(const void *source, uint64_t size, struct content content,
                                    unsigned threads) {
    struct mismatch mismatch = {};
    if (process_buffer((void *)source, size, content, false, threads) == 0)
        return mismatch;
    for (uint64_t offset = 0; offset < size; offset++)
        mismatch_add_byte(&mismatch, offset, content_get_byte(content, offset, size),
                          ((const uint8_t *)source)[offset]);
    mismatch.bytes += !mismatch.bytes;
    return mismatch;
}

void host_set_bytes(void *target, uint8_t byte, uint64_t size) {
    memset(target, byte, size);
}

void host_copy(void *target, const void *source, uint64_t size) {
    memcpy(target, source, size);
}

/* Above a threshold, glibc's memcpy and memset use non-temporal stores, which made memcpy 70%
 * faster on a Xeon. The threshold depends on the version, and is at most about 3/4 of the L3 cache.
 */
uint64_t host_get_streaming_size(void) {
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    return cache > 0 ? (uint64_t)cache / 5 * 4 : UINT64_MAX;
}

void host_increment_floats(void *data, uint64_t size) {
    for (uint64_t i = 0; i < size / 4; i++)
        ((float *)data)[i] += 1;
    for (uint64_t offset = size - size % 4; offset < size; offset++)
        ((uint8_t *)data)[offset]++;
}

int host_get_numa_node(const void *address) {
    int node = -1;
    /* With a null `nodes` argument, move_pages only queries. */
    return syscall(SYS_move_pages, 0, 1UL, &address, nullptr, &node, 0) == 0 && node >= 0 ? node
                                                                                          : -1;
}

double host_get_time(void) {
    return clock_get_monotonic();
}

/* The rank, the worker and the new thread each need a CPU, and the driver has threads too. */
enum { THREAD_CPUS_MIN = 4 };
static pthread_t spare_thread;
static bool has_spare_thread;

bool host_start_thread(void *(*function)(void *), void *argument) {
    cpu_set_t cpus;
    has_spare_thread = sched_getaffinity(0, sizeof cpus, &cpus) == 0 &&
                       CPU_COUNT(&cpus) >= THREAD_CPUS_MIN &&
                       pthread_create(&spare_thread, nullptr, function, argument) == 0;
    return has_spare_thread;
}

bool host_join_thread(double timeout_seconds) {
    double end_seconds = clock_get_realtime() + timeout_seconds;
    struct timespec deadline = {(time_t)end_seconds,
                                (long)(1e9 * (end_seconds - (double)(time_t)end_seconds))};
    if (has_spare_thread && pthread_timedjoin_np(spare_thread, nullptr, &deadline) == 0)
        has_spare_thread = false;
    return !has_spare_thread;
}
