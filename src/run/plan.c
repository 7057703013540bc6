/* Chooses each mode's sizes and samples. */
#include "run/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"

enum { QUICK_SAMPLES = 30, OTHER_SAMPLES = 10, TYPICAL_PEER_COUNT = 8, SOAK_SECONDS = 600 };
#define SWEEP_START (4 * KIB)
/* The device modes' default size does not fit a smaller GPU, so SMALL_GPU_SIZE is added. */
#define SMALL_GPU (4 * GIB + 512 * MIB)
#define SMALL_GPU_SIZE (512 * MIB)

/* Time budgets of a measurement's samples, in seconds. The modes that can fail a component keep all
 * their samples on any healthy link from PCIe 3 x16 up, as the verdict's thresholds assume. */
static constexpr double CONFIRMED_BUDGET = 0.25;
static constexpr double QUICK_BUDGET = 0.02;
static constexpr double OTHER_BUDGET = 0.006;

const char *const profile_names[PROFILE_COUNT] = {"quick", "default", "sweep", "soak", "health"};

bool plan_has_soak(const struct request *request) {
    return request->profile == PROFILE_SOAK || request->modes[mode_find("soak") - modes];
}

double plan_get_soak_seconds(const struct request *request) {
    return !plan_has_soak(request) ? 0 : request->duration ? request->duration : SOAK_SECONDS;
}

bool plan_is_health_mode(const struct mode *mode) {
    if (mode->flags & MODE_WITHIN_NODE)
        return true;
    return mode->flags & (MODE_CONFIRMED | MODE_HEALTH) && mode->path != PATH_NETWORK;
}

static bool is_planned(const struct request *request, const struct mode *mode, bool any_gpu,
                       size_t node_count, size_t node_gpus) {
    if (mode->flags & MODE_SOAK)
        return plan_has_soak(request);
    if (memchr(request->modes, true, sizeof request->modes))
        return request->modes[mode - modes];
    if (mode->flags & MODE_WITHIN_NODE && node_gpus < 2)
        return false;
    if (request->profile == PROFILE_HEALTH)
        return plan_is_health_mode(mode);
    if (mode->path == PATH_NETWORK)
        return request->profile == PROFILE_DEFAULT &&
               (node_count > 1 || mode->flags & MODE_WITHIN_NODE);
    if (request->profile == PROFILE_QUICK || request->profile == PROFILE_SOAK)
        return mode->flags & MODE_QUICK || (!any_gpu && !mode_needs_gpu(mode));
    return request->profile == PROFILE_DEFAULT ||
           (mode->path != PATH_PEER_LINK && !(mode->flags & (MODE_FIXED_SIZE | MODE_NUMA)));
}

static void add_size(struct planned_mode *planned, uint64_t size) {
    planned->sizes[planned->size_count++] = size;
}

static void choose_sizes(const struct request *request, bool small_gpu,
                         struct planned_mode *planned) {
    const struct mode *mode = planned->mode;
    uint64_t full_size = mode_get_full_size(mode);
    bool is_resizable = !(mode->flags & MODE_FIXED_SIZE),
         sweep = is_resizable && request->profile == PROFILE_SWEEP;
    bool is_chunked = mode->flags & MODE_CHUNKED;
    size_t user_size_count = is_chunked     ? request->chunk_size_count
                             : is_resizable ? request->size_count
                                            : 0;
    planned->is_user_size = user_size_count;
    for (size_t i = 0; i < user_size_count; i++)
        add_size(planned, (is_chunked ? request->chunk_sizes : request->sizes)[i]);
    if (planned->is_user_size)
        return;
    for (uint64_t size = SWEEP_START; sweep && size < full_size; size *= 2)
        add_size(planned, size);
    for (size_t i = 0;
         (request->profile == PROFILE_DEFAULT || is_chunked) && mode->sizes[i] < full_size; i++)
        add_size(planned, mode->sizes[i]);
    if (small_gpu && is_resizable && !sweep && mode->path == PATH_DEVICE_MEMORY)
        add_size(planned, SMALL_GPU_SIZE / mode->counted);
    add_size(planned, full_size);
}

static double get_time_budget(const struct request *request, const struct mode *mode) {
    if (request->samples)
        return 0;
    return mode->flags & MODE_CONFIRMED ? CONFIRMED_BUDGET
           : mode->flags & MODE_QUICK   ? QUICK_BUDGET
                                        : OTHER_BUDGET;
}

static bool is_device_mode(const struct planned_mode *planned) {
    return planned->mode->path == PATH_DEVICE_MEMORY && !(planned->mode->flags & MODE_SOAK);
}

/* A single-threaded pass over a default-size buffer, which is long enough to be worth overlapping.
 */
static bool is_long_host_mode(const struct planned_mode *planned) {
    const struct mode *mode = planned->mode;
    return mode->path == PATH_HOST_MEMORY && !(mode->flags & MODE_NUMA) &&
           mode->source != MEMORY_COMBINED && !planned->is_user_size && planned->size_count == 1;
}

/* Divides the device modes evenly among the long host modes. */
static void plan_overlaps(struct plan *plan) {
    size_t devices[MODES_MAX], hosts[MODES_MAX], device_count = 0, host_count = 0;
    for (size_t i = 0; i < plan->count; i++)
        if (is_device_mode(&plan->modes[i]))
            devices[device_count++] = i;
        else if (is_long_host_mode(&plan->modes[i]))
            hosts[host_count++] = i;
    size_t group_count = host_count < device_count ? host_count : device_count;
    for (size_t group = 0; group < group_count; group++) {
        struct planned_mode *first =
            &plan->modes[devices[(group * device_count + group_count - 1) / group_count]];
        struct planned_mode *last =
            &plan->modes[devices[((group + 1) * device_count - 1) / group_count]];
        first->starts_overlap = last->ends_overlap = true;
        first->overlapped_index = last->overlapped_index = hosts[group];
    }
}

void plan_build(const struct request *request, uint64_t min_memory_bytes, size_t node_count,
                size_t node_gpus, struct plan *plan) {
    memset(plan, 0, sizeof *plan);
    for (const struct mode *mode = modes; mode < modes + mode_count; mode++) {
        if (!is_planned(request, mode, min_memory_bytes, node_count, node_gpus))
            continue;
        struct planned_mode *planned = &plan->modes[plan->count++];
        planned->mode = mode;
        planned->time_budget = get_time_budget(request, mode);
        planned->samples = mode->flags & (MODE_SOAK | MODE_SCAN) ? 1
                           : request->samples                    ? request->samples
                           : mode->flags & MODE_QUICK            ? QUICK_SAMPLES
                                                                 : OTHER_SAMPLES;
        choose_sizes(request, min_memory_bytes && min_memory_bytes < SMALL_GPU, planned);
        uint64_t largest = planned->sizes[planned->size_count - 1];
        if (mode->flags & MODE_COSTS)
            plan->cost_bytes = largest;
        if (mode->path == PATH_PEER_LINK && largest > plan->peer_bytes)
            plan->peer_bytes = largest;
    }
    plan_overlaps(plan);
}

void plan_set_max_memory(struct plan *plan, uint64_t max_memory_bytes) {
    for (struct planned_mode *planned = plan->modes; planned < plan->modes + plan->count; planned++)
        if (planned->mode->flags & MODE_SCAN && max_memory_bytes > planned->sizes[0])
            planned->samples = (unsigned)(max_memory_bytes / planned->sizes[0]);
}

size_t plan_count_node_modes(const struct plan *plan) {
    size_t count = 0;
    while (count < plan->count && plan->modes[count].mode->path != PATH_NETWORK)
        count++;
    return count;
}

bool plan_check_sample_limit(const struct request *request, size_t gpu_count, struct error *err) {
    struct plan *plan = alloc_zeroed(1, sizeof *plan);
    plan_build(request, UINT64_MAX, 1 + gpu_count / (TYPICAL_PEER_COUNT + 1), gpu_count, plan);
    double total = 0,
           partner_count = gpu_count < TYPICAL_PEER_COUNT ? (double)gpu_count : TYPICAL_PEER_COUNT;
    for (const struct planned_mode *p = plan->modes; p < plan->modes + plan->count; p++)
        total += (double)gpu_count * (double)p->size_count * p->samples *
                 (mode_get_series_shape(p->mode).target_kind
                      ? partner_count
                      : mode_has_solo(p->mode) + mode_has_together(p->mode));
    free(plan);
    return total <= SURVEY_SAMPLES_MAX ||
           error_set(err,
                     "this survey would hold %.3g samples, and the limit is %.3g; reduce --modes, "
                     "--sizes or --samples",
                     total, (double)SURVEY_SAMPLES_MAX);
}
