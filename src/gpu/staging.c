/* Copies between pageable memory and the GPU through a pinned ring buffer. Pool threads copy chunks
 * between pageable memory and the ring; they make no CUDA calls, which would contend for one lock.
 * The calling thread copies batches of chunks between the ring and the GPU. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/clock.h"
#include "gpu/gpu.h"

/* Small chunks shorten the pipeline's fill and drain; large batches amortise the gap between two
 * DMA copies. */
#define CHUNK_BYTES (UINT64_C(128) << 10)
enum {
    SLOTS = STAGING_BYTES / CHUNK_BYTES,
    BATCH_CHUNKS_MAX = 64,
    DEPTH = 2,
    FIRST_EVENT = EVENT_COUNT - DEPTH
};
/* Waking a thread costs a few percent of a copy, so threads spin this long before they sleep. */
static constexpr double SPIN_SECONDS = 1e-3;

static struct {
    char *ring;
    unsigned threads;
    sem_t wakeups;

    char *host, *device;
    uint64_t size, chunk_count;
    bool to_device;

    alignas(128) atomic_ulong claimed;
    alignas(128) atomic_ulong allowed; /* threads may copy the chunks below this index */
    alignas(128) atomic_uint finished;
    alignas(128) atomic_ulong moved[SLOTS]; /* 1 + the index of the slot's last copied chunk */
} pool;

static uint64_t get_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* Non-temporal stores avoid reading the ring first, and leave no cache lines for the GPU to snoop.
 * memcpy uses them only for far larger sizes. */
static void fill_slot(char *slot, const char *source, uint64_t size) {
    uint64_t done = 0;
#ifdef __SSE2__
    for (; done + 64 <= size; done += 64) {
        /* The CPU's own prefetcher stops at the end of each page. */
        _mm_prefetch(source + get_min(done + 4096, size - 1), _MM_HINT_T1);
        for (int i = 0; i < 4; i++)
            _mm_stream_si128((__m128i *)(void *)(slot + done) + i,
                             _mm_load_si128((const __m128i *)(const void *)(source + done) + i));
    }
    _mm_sfence();
#endif
    memcpy(slot + done, source + done, size - done);
}

static void copy_chunks(void) {
    for (uint64_t chunk; (chunk = pool.claimed++) < pool.chunk_count;) {
        char *host = pool.host + chunk * CHUNK_BYTES,
             *slot = pool.ring + chunk % SLOTS * CHUNK_BYTES;
        while (chunk >= pool.allowed)
            sched_yield();
        uint64_t size = get_min(CHUNK_BYTES, pool.size - chunk * CHUNK_BYTES);
        if (pool.to_device)
            fill_slot(slot, host, size);
        else
            memcpy(host, slot, size);
        pool.moved[chunk % SLOTS] = chunk + 1;
    }
}

static void *run_thread(void *unused) {
    (void)unused;
    for (;;) {
        for (double idle = clock_get_monotonic(); sem_trywait(&pool.wakeups) != 0; sched_yield())
            if (clock_get_monotonic() - idle > SPIN_SECONDS && sem_wait(&pool.wakeups) == 0)
                break;
        copy_chunks();
        pool.finished++;
    }
    return nullptr;
}

bool gpu_start_staging(void *pinned, unsigned threads, struct error *err) {
    pool.ring = pinned;
    if (!pool.threads)
        sem_init(&pool.wakeups, 0, 0);
    for (pthread_t thread; pool.threads < threads; pool.threads++) {
        int error_number = pthread_create(&thread, nullptr, run_thread, nullptr);
        if (error_number)
            return error_set(err, "cannot start a thread: %s", strerror(error_number));
    }
    return true;
}

static void submit_batch(uint64_t first, uint64_t count) {
    char *device = pool.device + first * CHUNK_BYTES,
         *slot = pool.ring + first % SLOTS * CHUNK_BYTES;
    gpu_copy(STREAM_MAIN, pool.to_device ? device : slot, pool.to_device ? slot : device,
             get_min(count * CHUNK_BYTES, pool.size - first * CHUNK_BYTES));
}

/* The producer may be up to SLOTS chunks ahead of the consumer. */
static void submit_all_batches(void) {
    uint64_t by_threads = 0, submitted = 0, by_gpu = 0, batches = 0, batches_done = 0,
             ends[DEPTH] = {};
    while (by_threads < pool.chunk_count || by_gpu < pool.chunk_count) {
        while (pool.moved[by_threads % SLOTS] == by_threads + 1)
            by_threads++;
        uint64_t ready = get_min(pool.chunk_count, by_threads + (pool.to_device ? 0 : SLOTS));
        uint64_t count =
            get_min(get_min(ready - submitted, SLOTS - submitted % SLOTS), BATCH_CHUNKS_MAX);
        if (count && batches - batches_done < DEPTH) {
            submit_batch(submitted, count);
            gpu_record_event(STREAM_MAIN, FIRST_EVENT + (int)(batches % DEPTH));
            ends[batches++ % DEPTH] = submitted += count;
        } else if (batches_done < batches &&
                   gpu_is_event_complete(FIRST_EVENT + (int)(batches_done % DEPTH))) {
            by_gpu = ends[batches_done++ % DEPTH];
            pool.allowed = by_gpu + (pool.to_device ? SLOTS : 0);
        } else {
            sched_yield();
        }
    }
}

void gpu_copy_staged(void *target, const void *source, uint64_t size, bool to_device) {
    pool.host = to_device ? (char *)source : target;
    pool.device = to_device ? target : (char *)source;
    pool.size = size;
    pool.chunk_count = (size + CHUNK_BYTES - 1) / CHUNK_BYTES;
    pool.to_device = to_device;
    pool.claimed = 0;
    pool.finished = 0;
    pool.allowed = to_device ? SLOTS : 0;
    for (size_t slot = 0; slot < SLOTS; slot++)
        atomic_store_explicit(&pool.moved[slot], 0, memory_order_relaxed);
    unsigned woken_count = (unsigned)get_min(pool.threads, pool.chunk_count);
    for (unsigned i = 0; i < woken_count; i++)
        sem_post(&pool.wakeups);
    submit_all_batches();
    while (pool.finished < woken_count)
        sched_yield();
}
