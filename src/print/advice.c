/* Derives lines of advice from the results, one function per topic. */
#include "print/advice.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "base/alloc.h"
#include "model/limits.h"
#include "print/table.h"
#include "verdict/evidence.h"

/* Two rates within this factor of each other are reported as equal. */
static constexpr double EQUAL_FACTOR = 1.05;
/* In a smaller copy, the fixed overhead can hide that memory is uncached. */
static constexpr uint64_t CACHING_BYTES_MIN = 64 * KIB;
static constexpr uint64_t MILLION_INTS_BYTES = 4000000;
/* Selects the size of gpu_set_find_main_pool. */
static constexpr uint64_t MAIN_SIZE = 0;

struct advisor {
    const struct gpu_set *set;
    struct costs costs;
    struct advice *advice;
};

/* A mode's median at one size. If it was not measured, `bytes` is 0 and the other numbers are NaN.
 */
struct mode_median {
    struct pool pool;
    uint64_t bytes;
    double rate, seconds;
};

[[gnu::format(printf, 2, 3)]] static void add_line(const struct advisor *advisor,
                                                   const char *format, ...) {
    struct advice *advice = advisor->advice;
    va_list args;
    va_start(args, format);
    if (advice->count < ADVICE_LINES_MAX)
        vsnprintf(advice->lines[advice->count++], sizeof *advice->lines, format, args);
    va_end(args);
}

static struct mode_median get_median(const struct advisor *advisor, const char *mode,
                                     uint64_t bytes) {
    const struct series *series = survey_find_series(advisor->set->survey, mode);
    struct pool pool;
    if (!series || series->latency ||
        !(bytes == MAIN_SIZE ? gpu_set_find_main_pool(advisor->set, series, &pool)
                             : gpu_set_find_pool(advisor->set, series, bytes, &pool)))
        return (struct mode_median){.rate = NAN, .seconds = NAN};
    double rate = pool_compute_median(&pool);
    return (struct mode_median){pool, pool_get_bytes(&pool), rate,
                                pool_convert_to_seconds(&pool, rate)};
}

/* Finds the medians of two modes at the largest size at which both were measured. */
static bool find_common_size(const struct advisor *advisor, const char *first_mode,
                             const char *second_mode, struct mode_median *first,
                             struct mode_median *second) {
    const struct series *series = survey_find_series(advisor->set->survey, first_mode);
    for (size_t size = series ? series->size_count : 0; size-- > 0;) {
        *first = get_median(advisor, first_mode, series->sizes[size]);
        *second = get_median(advisor, second_mode, series->sizes[size]);
        if (first->bytes && second->bytes)
            return true;
    }
    return false;
}

/* The rate by the host clock, which unlike CUDA events includes the call and the synchronisation.
 */
static double get_caller_rate(const struct mode_median *median) {
    double seconds =
        median->bytes ? pool_compute_array_median(&median->pool, array_find("host_time")) : NAN;
    return seconds > 0 ? median->rate * median->seconds / seconds : median->rate;
}

struct phrase {
    char string[64];
};

/* Describes a speed that is `ratio` times another. */
static struct phrase format_speedup(double ratio) {
    struct phrase phrase = {"as fast as"};
    if (ratio > EQUAL_FACTOR || ratio < 1 / EQUAL_FACTOR)
        snprintf(phrase.string, sizeof phrase.string, "%.1f times %s than",
                 ratio > 1 ? ratio : 1 / ratio, ratio > 1 ? "faster" : "slower");
    return phrase;
}

/* Describes after how many uploads `saved_seconds` per upload amortizes `extra_seconds`. */
static struct phrase format_break_even(double extra_seconds, double saved_seconds) {
    struct phrase phrase = {"from the first upload"};
    if (extra_seconds > saved_seconds)
        snprintf(phrase.string, sizeof phrase.string, "after %s uploads",
                 format_integer(ceil(extra_seconds / saved_seconds)).string);
    return phrase;
}

static void advise_on_copies(const struct advisor *advisor) {
    struct mode_median pinned, pageable;
    if (!find_common_size(advisor, "pinned_sync_h2d", "pageable_h2d", &pinned, &pageable) &&
        !find_common_size(advisor, "pinned_h2d", "pageable_h2d", &pinned, &pageable))
        return;
    double rate = get_caller_rate(&pinned);
    add_line(advisor,
             "Uploading %s from pinned memory is %s from pageable memory (%s against %s GB/s).",
             string_format_bytes(pinned.bytes).string, format_speedup(rate / pageable.rate).string,
             format_number(rate).string, format_number(pageable.rate).string);
}

/* cudaHostAlloc also maps the pages, which for pageable memory happens at the first touch. */
static void advise_on_pinning(const struct advisor *advisor) {
    const double *costs = advisor->costs.seconds;
    double saved = costs[COST_STEADY_COPY] - costs[COST_PINNED_COPY];
    double pinned = costs[COST_PIN] + fmax(costs[COST_PINNED_TOUCH], 0),
           pageable = costs[COST_FIRST_TOUCH];
    struct short_string size = string_format_bytes((uint64_t)advisor->costs.bytes);
    if (isnan(pinned + pageable + saved))
        return;
    if (saved <= (EQUAL_FACTOR - 1) * costs[COST_PINNED_COPY]) {
        add_line(advisor, "Pinning makes uploads of %s no faster here.", size.string);
        return;
    }
    add_line(advisor,
             "A new pinned buffer of %s takes %s to allocate and fill, and a pageable one %s. "
             "Pinning saves %s per upload, so it pays off %s.",
             size.string, format_duration(pinned).string, format_duration(pageable).string,
             format_duration(saved).string, format_break_even(pinned - pageable, saved).string);
    if (!isnan(costs[COST_REGISTER]))
        add_line(advisor, "cudaHostRegister of an existing %s buffer takes %s, and pays off %s.",
                 size.string, format_duration(costs[COST_REGISTER]).string,
                 format_break_even(costs[COST_REGISTER], saved).string);
}

static void advise_on_first_use(const struct advisor *advisor) {
    const double *costs = advisor->costs.seconds;
    double total = costs[COST_CONTEXT] + costs[COST_DEVICE_ALLOC] + costs[COST_FIRST_TOUCH] +
                   costs[COST_FIRST_COPY];
    if (total > costs[COST_STEADY_COPY])
        add_line(advisor,
                 "A program's first %s upload takes %s with context, allocation and first touch; "
                 "later ones take %s.",
                 string_format_bytes((uint64_t)advisor->costs.bytes).string,
                 format_duration(total).string, format_duration(costs[COST_STEADY_COPY]).string);
    if (!isnan(costs[COST_FIRST_LAUNCH]))
        add_line(
            advisor,
            "The first kernel launch takes %s, because it loads the code: warm up before timing.",
            format_duration(costs[COST_FIRST_LAUNCH]).string);
}

static void advise_on_staging(const struct advisor *advisor) {
    static const struct {
        const char *name, *staged, *pageable, *pinned;
    } directions[] = {{"uploads", "staged_h2d", "pageable_h2d", "pinned_h2d"},
                      {"downloads", "staged_d2h", "pageable_d2h", "pinned_d2h"}};
    for (auto direction = directions; direction < directions + COUNT_OF(directions); direction++) {
        struct mode_median staged, pageable;
        if (!find_common_size(advisor, direction->staged, direction->pageable, &staged, &pageable))
            continue;
        struct mode_median pinned = get_median(advisor, direction->pinned, staged.bytes);
        double ratio = staged.rate / get_caller_rate(&pinned);
        size_t gpu_index =
            series_get_gpu_index(staged.pool.series, pool_find_slowest(&staged.pool));
        int32_t threads = advisor->set->survey->gpus[gpu_index].threads;
        add_line(advisor, "Staging pageable memory%s%s makes %s %s cudaMemcpy%s%s%s.",
                 threads > 0 ? " with " : "",
                 threads > 0 ? format_count((size_t)threads, "thread").string : "", direction->name,
                 format_speedup(staged.rate / pageable.rate).string, isnan(ratio) ? "" : ", ",
                 format_percent(ratio).string, isnan(ratio) ? "" : " of pinned");
    }
}

/* Compares the methods for scattered chunks of one size, in the direction `suffix`. */
static void compare_chunk_methods(const struct advisor *advisor, const char *suffix,
                                  const struct mode_median *loop) {
    static const struct {
        const char *mode_prefix, *name;
    } methods[] = {{"chunked_batch", "cudaMemcpyBatchAsync"},
                   {"chunked_kernel", "one kernel on mapped memory"}};
    const char *best_name = "a loop of cudaMemcpyAsync";
    double best_rate = loop->rate;
    bool is_compared = false;
    /* A method that needs more code must be measurably faster. */
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        char mode[MODE_NAME_MAX];
        snprintf(mode, sizeof mode, "%s_%s", methods[i].mode_prefix, suffix);
        struct mode_median median = get_median(advisor, mode, loop->bytes);
        is_compared |= median.bytes != 0;
        if (median.rate > EQUAL_FACTOR * best_rate) {
            best_name = methods[i].name;
            best_rate = median.rate;
        }
    }
    bool is_loop_best = best_rate == loop->rate;
    if (is_compared)
        add_line(
            advisor, "To %s scattered chunks of %s, use %s: %s GB/s, %s %s.",
            strcmp(suffix, "h2d") ? "download" : "upload", string_format_bytes(loop->bytes).string,
            best_name, format_number(best_rate).string,
            is_loop_best ? "and no other method" : format_speedup(best_rate / loop->rate).string,
            is_loop_best ? "measured is faster" : "a loop of cudaMemcpyAsync");
}

/* Reports the smallest and the largest chunk size. */
static void advise_on_chunks(const struct advisor *advisor) {
    static const char *const loop_modes[] = {"chunked_loop_h2d", "chunked_loop_d2h"};
    for (size_t i = 0; i < COUNT_OF(loop_modes); i++) {
        const struct series *series = survey_find_series(advisor->set->survey, loop_modes[i]);
        for (size_t size = 0; series && size < series->size_count; size++) {
            struct mode_median loop = get_median(advisor, series->name, series->sizes[size]);
            if (loop.bytes && (size == 0 || size + 1 == series->size_count))
                compare_chunk_methods(advisor, strrchr(loop_modes[i], '_') + 1, &loop);
        }
    }
}

/* Both alternatives must include the work on the data. The round trips time exactly that. The
 * managed_ modes time the work only on resident pages, which for the CPU are also mapped and
 * cached; they therefore give only an upper bound for a prefetch to the host. */
static void advise_on_prefetch(const struct advisor *advisor) {
    static const struct {
        const char *target, *prefetch, *fault, *qualifier;
        enum aux_metric move_time, work_time;
    } directions[] = {
        {"GPU", "managed_prefetch_h2d", "managed_fault_h2d", "", AUX_UPLOAD_TIME, AUX_KERNEL_TIME},
        {"host", "managed_prefetch_d2h", "managed_fault_d2h", "at best ", AUX_DOWNLOAD_TIME,
         AUX_HOST_WORK_TIME}};
    for (auto direction = directions; direction < directions + COUNT_OF(directions); direction++) {
        struct mode_median prefetch, fault;
        double prefetch_seconds = NAN, fault_seconds = NAN;
        const char *qualifier = "";
        if (find_common_size(advisor, "roundtrip_prefetch", "roundtrip_managed", &prefetch,
                             &fault)) {
            prefetch_seconds = pool_compute_aux_median(&prefetch.pool, direction->move_time) +
                               pool_compute_aux_median(&prefetch.pool, direction->work_time);
            fault_seconds = pool_compute_aux_median(&fault.pool, direction->work_time);
        } else if (find_common_size(advisor, direction->prefetch, direction->fault, &prefetch,
                                    &fault)) {
            prefetch_seconds =
                prefetch.seconds + pool_compute_aux_median(&fault.pool, AUX_RESIDENT_TIME);
            fault_seconds = fault.seconds;
            qualifier = direction->qualifier;
        }
        if (!isnan(prefetch_seconds + fault_seconds))
            add_line(advisor,
                     "Prefetching %s of managed memory to the %s is %s%s faulting it in (%s "
                     "against %s, work included).",
                     string_format_bytes(fault.bytes).string, direction->target, qualifier,
                     format_speedup(fault_seconds / prefetch_seconds).string,
                     format_duration(prefetch_seconds).string,
                     format_duration(fault_seconds).string);
    }
}

static void advise_on_round_trips(const struct advisor *advisor) {
    const struct survey *survey = advisor->set->survey;
    struct mode_median best = {.seconds = NAN};
    size_t mode_total = 0;
    for (size_t i = 0; i < survey->series_count; i++) {
        if (!series_is_in_family(survey->series[i], "roundtrip"))
            continue;
        struct mode_median round_trip = get_median(advisor, survey->series[i]->name, best.bytes);
        if (round_trip.bytes && (!mode_total++ || round_trip.seconds < best.seconds))
            best = round_trip;
    }
    if (mode_total < 2)
        return;
    const char *name = best.pool.series->name;
    const char *reference =
        strcmp(name, "roundtrip_managed") ? "roundtrip_managed" : "roundtrip_pinned";
    double ratio = get_median(advisor, reference, best.bytes).seconds / best.seconds;
    add_line(advisor, "The fastest round trip of %s is %s, at %s%s%s%s%s.",
             string_format_bytes(best.bytes).string, name, format_duration(best.seconds).string,
             isnan(ratio) ? "" : ": ", isnan(ratio) ? "" : format_speedup(ratio).string,
             isnan(ratio) ? "" : " ", isnan(ratio) ? "" : reference);
}

/* device_write_naive differs from device_write in its block size and in its bytes per thread.
 * device_write_naive_1024 separates the two effects. */
static void advise_on_kernels(const struct advisor *advisor) {
    struct mode_median tuned, naive;
    if (!find_common_size(advisor, "device_write", "device_write_naive", &tuned, &naive))
        return;
    struct mode_median large_block_write =
        get_median(advisor, "device_write_naive_1024", tuned.bytes);
    struct short_string size = string_format_bytes(tuned.bytes);
    if (!large_block_write.bytes) {
        add_line(advisor,
                 "Writing %s with 16 bytes a thread in large blocks is %s with one int a thread in "
                 "blocks of 256 (%s against %s GB/s).",
                 size.string, format_speedup(tuned.rate / naive.rate).string,
                 format_number(tuned.rate).string, format_number(naive.rate).string);
        return;
    }
    add_line(advisor,
             "Writing %s with one int a thread, blocks of 1,024 threads are %s blocks of 256 (%s "
             "against %s GB/s)%s.",
             size.string, format_speedup(large_block_write.rate / naive.rate).string,
             format_number(large_block_write.rate).string, format_number(naive.rate).string,
             large_block_write.rate > EQUAL_FACTOR * naive.rate
                 ? ": the rate at which blocks start limits small ones"
                 : "");
    add_line(
        advisor,
        "In large blocks, writing 16 bytes a thread is %s one int a thread (%s against %s GB/s).",
        format_speedup(tuned.rate / large_block_write.rate).string,
        format_number(tuned.rate).string, format_number(large_block_write.rate).string);
}

static void advise_on_small_kernels(const struct advisor *advisor) {
    struct mode_median naive_write = get_median(advisor, "device_write_naive", MAIN_SIZE);
    if (!naive_write.bytes)
        return;
    const struct series *series = naive_write.pool.series;
    size_t size = series_find_size(series, MILLION_INTS_BYTES);
    struct mode_median small =
        get_median(advisor, series->name, series->sizes[size < naive_write.pool.size ? size : 0]);
    if (small.rate < 0.8 * naive_write.rate)
        add_line(advisor,
                 "Writing only %s with one int a thread shows %s GB/s: it takes %s, of which the "
                 "bytes need "
                 "%s; the rest is launch overhead.",
                 string_format_bytes(small.bytes).string, format_number(small.rate).string,
                 format_duration(small.seconds).string,
                 format_duration(small.seconds * small.rate / naive_write.rate).string);
}

static double get_rate_at_distance(const struct advisor *advisor, const char *mode,
                                   enum distance distance) {
    struct pool pool = get_median(advisor, mode, MAIN_SIZE).pool;
    pool.variant = (int)distance;
    return pool.series && pool.series->target_kind == TARGET_NUMA_NODE ? pool_compute_median(&pool)
                                                                       : NAN;
}

static double get_cross_socket_ratio(const struct advisor *advisor, const char *mode) {
    return get_rate_at_distance(advisor, mode, DISTANCE_OTHER_SOCKET) /
           get_rate_at_distance(advisor, mode, DISTANCE_NEAR);
}

static void advise_on_binding(const struct advisor *advisor) {
    double upload_ratio = get_cross_socket_ratio(advisor, "numa_h2d");
    double download_ratio = get_cross_socket_ratio(advisor, "numa_d2h");
    if (upload_ratio > 0 && download_ratio > 0)
        add_line(
            advisor,
            "With host memory under the other socket, uploads get %s of their rate and downloads "
            "%s%s",
            format_percent(upload_ratio).string, format_percent(download_ratio).string,
            fmin(upload_ratio, download_ratio) * EQUAL_FACTOR < 1
                ? ". Bind each process next to its GPU."
                : ", one GPU at a time.");
}

static void advise_on_batching(const struct advisor *advisor) {
    struct mode_median pinned = get_median(advisor, "pinned_h2d", MAIN_SIZE);
    if (!pinned.bytes)
        return;
    double half_size = pool_compute_array_median(&pinned.pool, array_find("half_size"));
    if (!isnan(half_size))
        add_line(
            advisor,
            "A pinned upload has a fixed cost of %s and reaches half its peak at %s: "
            "batch "
            "smaller ones.",
            format_duration(pool_compute_array_median(&pinned.pool, array_find("overhead"))).string,
            format_rounded_bytes(half_size).string);
}

static void advise_on_caching(const struct advisor *advisor) {
    struct mode_median pinned, pageable;
    if (find_common_size(advisor, "host_copy_from_pinned", "host_copy_pageable", &pinned,
                         &pageable) &&
        pinned.bytes >= CACHING_BYTES_MIN)
        add_line(advisor, "The CPU reads pinned memory at %s of its rate for pageable memory: %s.",
                 format_percent(pinned.rate / pageable.rate).string,
                 evidence_is_uncached(pinned.rate, pageable.rate)
                     ? "it looks uncached, so keep CPU work off it"
                     : "it is cached, and fine to work on");
    struct mode_median combined = get_median(advisor, "host_copy_from_combined", MAIN_SIZE);
    pageable = get_median(advisor, "host_copy_pageable", MAIN_SIZE);
    if (combined.rate > UNCACHED_RATE_MAX)
        add_line(advisor,
                 "The CPU reads write-combined memory at %s GB/s: this host caches it after all.",
                 format_number(combined.rate).string);
    else if (evidence_is_uncached(combined.rate, pageable.rate))
        add_line(advisor,
                 "The CPU reads write-combined memory, which is uncached, %s pageable memory%s.",
                 format_speedup(combined.rate / pageable.rate).string,
                 pool_is_cached(&pageable.pool) ? " that fits its cache" : "");
}

struct advice advice_generate_lines(const struct gpu_set *set) {
    static void (*const topics[])(const struct advisor *) = {
        advise_on_copies,      advise_on_pinning, advise_on_first_use,     advise_on_binding,
        advise_on_batching,    advise_on_chunks,  advise_on_staging,       advise_on_prefetch,
        advise_on_round_trips, advise_on_kernels, advise_on_small_kernels, advise_on_caching};
    struct advice advice = {};
    struct advisor advisor = {set, pool_compute_costs(set->survey, set->gpu_indices), &advice};
    for (size_t i = 0; i < COUNT_OF(topics); i++)
        topics[i](&advisor);
    return advice;
}
