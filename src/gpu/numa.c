/* NUMA page placement through system calls, and a pool of pinned threads. */
#include "gpu/numa.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/string_util.h"
#include "base/vector.h"

static void set_policy(void *memory, uint64_t size, int policy, int node, unsigned flags) {
    struct mask nodes = mask_from_index(node);
    syscall(SYS_mbind, memory, size, policy, nodes.words, node + 2, flags);
}

/* Touching pages under MPOL_BIND can invoke the OOM killer. So the node is first only preferred,
 * and misplaced pages are then migrated, which reclaims page cache. Either call may fail; the
 * caller checks the resulting placement. */
void *numa_allocate_buffer(int node, uint64_t size, struct content content, unsigned threads,
                           struct error *err) {
    void *memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        error_set(err, "%s", strerror(errno));
        return nullptr;
    }
    /* Huge pages are several times quicker to touch and to pin. */
    madvise(memory, size, MADV_HUGEPAGE);
    set_policy(memory, size, MPOL_PREFERRED, node, 0);
    host_fill(memory, size, content, threads);
    set_policy(memory, size, MPOL_BIND, node, MPOL_MF_MOVE);
    return memory;
}

void numa_free_buffer(void *memory, uint64_t size) {
    munmap(memory, size);
}

double numa_get_resident_fraction(const void *memory, uint64_t size, int node, int *other) {
    enum { BATCH_PAGES = 1024 };
    const void *pages[BATCH_PAGES];
    int nodes[BATCH_PAGES];
    uint64_t page = (uint64_t)getpagesize(), total = (size + page - 1) / page, resident_count = 0;
    for (uint64_t first = 0; first < total; first += BATCH_PAGES) {
        uint64_t count = total - first < BATCH_PAGES ? total - first : BATCH_PAGES;
        for (uint64_t i = 0; i < count; i++)
            pages[i] = (const char *)memory + (first + i) * page;
        /* With a null `nodes` argument, move_pages only queries. */
        if (syscall(SYS_move_pages, 0, count, pages, nullptr, nodes, 0) != 0)
            return NAN;
        for (uint64_t i = 0; i < count; i++) {
            if (nodes[i] < 0)
                return NAN;
            resident_count += nodes[i] == node;
            *other = nodes[i] == node ? *other : nodes[i];
        }
    }
    return (double)resident_count / (double)total;
}

/* ---- The thread pool ---- */

/* Threads claim work in chunks, so that a preempted thread delays little of it. */
#define CHUNK_BYTES (128 * KIB)

static struct {
    struct mask caller_cpus;
    VECTOR(pthread_t) threads;
    char *target;
    const char *source;
    uint64_t size;
    atomic_bool is_stopping;
    alignas(128) atomic_long unclaimed; /* chunks; may become negative */
    alignas(128) atomic_long unfinished;
} pool;

#ifdef __SSE2__
const bool numa_pool_bypasses_caches = true;

/* Returns the number of bytes processed. */
static uint64_t increment_streaming(char *target, const char *source, uint64_t size) {
    const __m128i ones = _mm_set1_epi32(1);
    for (uint64_t i = 0; i < size / 16; i++)
        _mm_stream_si128((__m128i *)target + i,
                         _mm_add_epi32(_mm_load_si128((const __m128i *)source + i), ones));
    _mm_sfence();
    return size / 16 * 16;
}
#else
const bool numa_pool_bypasses_caches = false;

static uint64_t increment_streaming(char *target, const char *source, uint64_t size) {
    for (uint64_t i = 0; i < size / 4; i++)
        ((uint32_t *)target)[i] = ((const uint32_t *)source)[i] + 1;
    return size / 4 * 4;
}
#endif

static void increment_chunk(char *target, const char *source, uint64_t size) {
    for (uint64_t done = increment_streaming(target, source, size); done < size; done += 4) {
        uint32_t word = 0;
        size_t bytes = size - done < 4 ? size - done : 4;
        memcpy(&word, source + done, bytes);
        word++;
        memcpy(target + done, &word, bytes);
    }
}

static void process_chunks(void) {
    long finished = 0;
    for (long remaining; pool.unclaimed > 0 && (remaining = pool.unclaimed--) > 0; finished++) {
        uint64_t offset = (uint64_t)(remaining - 1) * CHUNK_BYTES,
                 remaining_bytes = pool.size - offset;
        increment_chunk(pool.target + offset, pool.source + offset,
                        remaining_bytes < CHUNK_BYTES ? remaining_bytes : CHUNK_BYTES);
    }
    if (finished)
        pool.unfinished -= finished;
}

static void *run_thread(void *unused) {
    for (; !pool.is_stopping; sched_yield())
        process_chunks();
    return unused;
}

static bool start_thread(const struct mask *cpu) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 * KIB);
    pthread_attr_setaffinity_np(&attributes, sizeof *cpu, (const cpu_set_t *)(const void *)cpu);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, run_thread, nullptr) == 0;
    pthread_attr_destroy(&attributes);
    if (started)
        VECTOR_PUSH(&pool.threads, thread);
    return started;
}

static bool bind_caller(const struct mask *cpus) {
    return sched_setaffinity(0, sizeof *cpus, (const cpu_set_t *)(const void *)cpus) == 0;
}

unsigned numa_pool_start_threads(const struct mask *cpus) {
    unsigned size = 0;
    pool.is_stopping = false;
    sched_getaffinity(0, sizeof pool.caller_cpus, (cpu_set_t *)(void *)&pool.caller_cpus);
    for (int cpu_index = 0; cpu_index < MASK_BITS; cpu_index++)
        if (mask_contains(cpus, cpu_index)) {
            struct mask cpu = mask_from_index(cpu_index);
            size += size ? start_thread(&cpu) : bind_caller(&cpu);
        }
    return size;
}

void numa_pool_increment_words(void *target, const void *source, uint64_t size) {
    pool.target = target;
    pool.source = source;
    pool.size = size;
    long chunk_count = (long)((size + CHUNK_BYTES - 1) / CHUNK_BYTES);
    pool.unfinished = chunk_count;
    pool.unclaimed = chunk_count;
    process_chunks();
    while (pool.unfinished)
        sched_yield();
}

void numa_pool_stop_threads(void) {
    pool.is_stopping = true;
    VECTOR_FOR_EACH (thread, &pool.threads)
        pthread_join(*thread, nullptr);
    VECTOR_FREE(&pool.threads);
    bind_caller(&pool.caller_cpus);
}
