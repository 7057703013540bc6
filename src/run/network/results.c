/* Chooses the sizes, runs the measurements and fills the series. */
#include "run/network/results.h"

#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "model/stats.h"

/* A default size is halved until all GPUs that share a NIC send it within this time. */
constexpr double PASS_SECONDS = 0.06;
/* GB/s: NCCL's assumption for a NIC of unknown speed, and about the maximum of its sockets. */
constexpr double ASSUMED_RATE = 1.25;
constexpr double SOCKETS_RATE_MAX = 2.5;
constexpr uint64_t SCALED_SIZE_MIN = MIB;

bool results_is_mode_of_kind(const struct network_stage *stage, size_t mode_index, unsigned flags) {
    const struct mode *mode = stage->plan->modes[mode_index].mode;
    return mode->path == PATH_NETWORK &&
           (mode->flags & (MODE_COLLECTIVE | MODE_WITHIN_NODE)) == flags;
}

size_t results_find_mode(const struct network_stage *stage, unsigned flags) {
    FOR_EACH_MODE (mode_index, stage, flags)
        return mode_index;
    return SIZE_MAX;
}

void results_reserve_buffers(struct network_stage *stage, unsigned flags) {
    FOR_EACH_MODE (mode_index, stage, flags) {
        const struct planned_mode *planned = &stage->plan->modes[mode_index];
        uint64_t size = planned->sizes[planned->size_count - 1];
        if (size > stage->buffers.size)
            stage->buffers = (struct measurement_params){.mode = (int32_t)(planned->mode - modes),
                                                         .size = size,
                                                         .is_user_size = planned->is_user_size};
    }
}

/* ---- Sizes ---- */

/* Returns the GB/s of an endpoint's ports, or of one port if `is_single_port`; infinite if unknown.
 */
static double get_nominal_rate(const struct network_path *path, bool is_single_port) {
    double rate = 0;
    for (int i = 0; i < path->nic_count && !(is_single_port && i); i++)
        rate += path->nics[i].rate / 8;
    if (path->transport == NET_SOCKETS)
        return rate > 0 ? fmin(rate, SOCKETS_RATE_MAX) : ASSUMED_RATE;
    return rate > 0 ? rate : 1e6;
}

static bool has_any_result(const struct series *series) {
    return memchr(series->status, STATUS_OK, series_count_measurements(series));
}

/* Uses the NICs' nominal rates and not measured ones, so that a later run has the same sizes. */
static void scale_default_size(struct network_stage *stage, size_t mode_index,
                               int sharing_gpu_count) {
    struct planned_mode *planned = &stage->plan->modes[mode_index];
    struct series *series = stage->survey->series[mode_index];
    if (planned->is_user_size || planned->size_count > 1 || has_any_result(series) ||
        results_is_mode_of_kind(stage, mode_index, MODE_COLLECTIVE | MODE_WITHIN_NODE))
        return;
    float *rates = alloc_nans(stage->survey->gpu_count);
    FOR_EACH_GPU (gpu_index, stage)
        if (stage->endpoints[gpu_index].state == ENDPOINT_CONNECTED)
            rates[gpu_index] = (float)get_nominal_rate(&stage->survey->gpus[gpu_index].network,
                                                       planned->mode->flags & MODE_WITHIN_NODE);
    double max_size = PASS_SECONDS * 1e9 * stats_select_median(rates, stage->survey->gpu_count) /
                      sharing_gpu_count;
    free(rates);
    while (*planned->sizes > SCALED_SIZE_MIN && (double)*planned->sizes > max_size)
        *series->sizes = *planned->sizes /= 2;
}

/* ---- The series ---- */

size_t results_get_latest_index(const struct series *series, size_t gpu_index, size_t size_index) {
    return series_get_index(series, (struct subject){gpu_index, series->target_count - 1}, 0,
                            size_index);
}

/* Replaces a measurement, and its samples, by `outcome`. */
static void set_outcome(struct series *series, size_t index, struct command_outcome outcome) {
    series->status[index] = (uint8_t)outcome.status;
    series->reason[index] = outcome.reason;
    series->is_summarized = false;
    for (size_t i = index * series->sample_count; i < (index + 1) * series->sample_count; i++) {
        series->values[i] = NAN;
        if (series->host_time)
            series->host_time[i] = NAN;
    }
}

/* A member's measurements stay STATUS_LOST unless they are taken. */
static void begin_round(struct network_stage *stage, size_t mode_index) {
    struct series *series = stage->survey->series[mode_index];
    struct command_outcome pending = {
        STATUS_LOST, survey_add_reason(stage->survey, "its communicator failed before this mode")};
    if (stage->round_counts[mode_index]++)
        series_add_target(series);
    FOR_EACH_GPU (gpu_index, stage) {
        const struct endpoint *endpoint = &stage->endpoints[gpu_index];
        if (endpoint_is_member(endpoint))
            *series_get_target(series, (struct subject){gpu_index, series->target_count - 1}) =
                stage->round.partners[gpu_index];
        for (size_t size = 0; endpoint->state != ENDPOINT_EXCLUDED && size < series->size_count;
             size++)
            set_outcome(series, results_get_latest_index(series, gpu_index, size),
                        endpoint_is_member(endpoint) ? pending
                                                     : (struct command_outcome){STATUS_ABSENT, 0});
    }
}

static void store_failures(struct network_stage *stage, struct series *series, size_t size_index) {
    FOR_EACH_GPU (gpu_index, stage) {
        struct command_outcome *failure = &stage->endpoints[gpu_index].failure;
        if (failure->status != STATUS_OK)
            set_outcome(series, results_get_latest_index(series, gpu_index, size_index), *failure);
        *failure = (struct command_outcome){};
    }
}

static void annotate_measurement(const struct network_stage *stage, struct series *series,
                                 size_t gpu_index, size_t size_index) {
    size_t index = results_get_latest_index(series, gpu_index, size_index);
    int32_t partner = stage->round.partners[gpu_index];
    series_set_aux(series, AUX_REACH, index, (float)stage->round.reaches[gpu_index]);
    if (partner >= 0 && series->status[index] == STATUS_OK) {
        size_t reverse = results_get_latest_index(series, (size_t)partner, size_index);
        series_set_aux(series, AUX_RECEIVED, index,
                       stats_compute_median(series->values + reverse * series->sample_count,
                                            series->sample_count));
    }
}

void results_discard_latest(struct network_stage *stage, size_t mode_index, size_t gpu_index) {
    struct series *series = stage->survey->series[mode_index];
    bool has_fault = false;
    for (size_t size = 0; size < series->size_count; size++) {
        enum status status = series->status[results_get_latest_index(series, gpu_index, size)];
        has_fault |= status >= STATUS_ERROR && status <= STATUS_HUNG;
    }
    if (has_fault)
        return;
    *series_get_target(series, (struct subject){gpu_index, series->target_count - 1}) = -1;
    for (size_t size = 0; size < series->size_count; size++) {
        size_t index = results_get_latest_index(series, gpu_index, size);
        set_outcome(series, index, (struct command_outcome){STATUS_ABSENT, 0});
        series_set_start_time(series, index, NAN);
        for (enum aux_metric metric = 0; metric < AUX_COUNT; metric++)
            series_set_aux(series, metric, index, NAN);
    }
}

void results_explain_absence(struct network_stage *stage, size_t mode_index, size_t gpu_index,
                             struct command_outcome outcome) {
    struct series *series = stage->survey->series[mode_index];
    size_t first = series_get_index(series, subject_from_gpu(gpu_index), 0, 0);
    for (size_t index = first; index < first + series_count_gpu_measurements(series); index++)
        if (series->status[index] != STATUS_ABSENT &&
            (series->status[index] != STATUS_UNMEASURED || series->reason[index]))
            return;
    for (size_t size = 0; size < series->size_count; size++)
        set_outcome(series, first + size, outcome);
}

/* ---- Measuring ---- */

struct measurement_step {
    struct network_stage *stage;
    const struct planned_mode *planned;
    struct series *series;
    size_t size_index;
};

/* A send completes once the data is buffered, so the sender's result is the receiver's timing. */
static void store_samples(void *measurement_step, size_t gpu_index) {
    const struct measurement_step *step = measurement_step;
    const struct network_params *params = &step->stage->tasks[gpu_index].params;
    bool is_unidirectional = step->planned->mode->operation == OP_NET_SEND;
    if (is_unidirectional && params->rank == params->sender)
        return;
    size_t owner = is_unidirectional ? (size_t)step->stage->round.partners[gpu_index] : gpu_index;
    collector_store_batch(step->stage->dispatcher.collector, step->planned->mode, step->series,
                          results_get_latest_index(step->series, owner, step->size_index));
}

/* Deselects the communicators that fail, so that no later command overwrites the failure. */
static void run_step_command(struct measurement_step *step, enum network_command command,
                             struct measurement_params params) {
    struct network_stage *stage = step->stage;
    endpoints_run_command(stage, command, params, (struct sample_handler){store_samples, step});
    endpoints_propagate_replies(stage);
    FOR_EACH_GPU (gpu_index, stage)
        stage->is_selected[gpu_index] &= stage->endpoints[gpu_index].failure.status == STATUS_OK;
    store_failures(stage, step->series, step->size_index);
}

static void measure_selected(struct measurement_step *step) {
    struct network_stage *stage = step->stage;
    const struct mode *mode = step->planned->mode;
    struct measurement_params params = {.mode = (int32_t)(mode - modes),
                                        .size = step->planned->sizes[step->size_index],
                                        .is_user_size = step->planned->is_user_size,
                                        .samples = step->planned->samples};
    FOR_EACH_GPU (gpu_index, stage)
        params.retest |= stage->is_selected[gpu_index] &&
                         (stage->round.reaches[gpu_index] == REACH_AGAIN || stage->is_retest);
    if (mode->flags & MODE_COLLECTIVE)
        run_step_command(step, NETWORK_WARM_UP, params);
    for (int sender = 0; sender < (mode->operation == OP_NET_SEND ? 2 : 1); sender++) {
        stage->key += 0x9e3779b1U;
        FOR_EACH_GPU (gpu_index, stage) {
            stage->tasks[gpu_index].params.sender = sender;
            stage->tasks[gpu_index].params.key = stage->key;
        }
        run_step_command(step, NETWORK_MEASURE, params);
    }
}

void results_measure_round(struct network_stage *stage, size_t mode_index) {
    struct measurement_step step = {stage, &stage->plan->modes[mode_index],
                                    stage->survey->series[mode_index], 0};
    const struct mode *mode = step.planned->mode;
    int *time_slots = alloc_zeroed(stage->survey->gpu_count, sizeof *time_slots), slot_count = 1;
    if (!(mode->flags & MODE_COLLECTIVE))
        slot_count = network_round_assign_time_slots(stage->survey, &stage->round, time_slots);
    if (results_is_mode_of_kind(stage, mode_index, 0) && !has_any_result(step.series))
        stage->max_gpus_per_nic = slot_count;
    scale_default_size(stage, mode_index,
                       mode->operation == OP_NET_ALLTOALL ? stage->max_gpus_per_nic : slot_count);
    begin_round(stage, mode_index);
    store_failures(stage, step.series, step.series->size_count - 1);
    for (; step.size_index < step.series->size_count; step.size_index++) {
        for (int time_slot = 0; time_slot < slot_count; time_slot++) {
            FOR_EACH_GPU (gpu_index, stage)
                stage->is_selected[gpu_index] =
                    stage->endpoints[gpu_index].state == ENDPOINT_CONNECTED &&
                    time_slots[gpu_index] == time_slot;
            measure_selected(&step);
        }
        FOR_EACH_GPU (gpu_index, stage) {
            if (!endpoint_is_member(&stage->endpoints[gpu_index]))
                continue;
            annotate_measurement(stage, step.series, gpu_index, step.size_index);
            series_set_aux(step.series, AUX_MULTICAST,
                           results_get_latest_index(step.series, gpu_index, step.size_index),
                           mode->operation == OP_NET_ALLREDUCE
                               ? (float)stage->endpoints[gpu_index].multicast
                               : NAN);
        }
    }
    free(time_slots);
}
