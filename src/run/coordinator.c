/* The sequence of a run's steps, from discovery to the final save. */
#include "run/coordinator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/hostlist.h"
#include "base/string_util.h"
#include "model/summary.h"
#include "run/collector.h"
#include "run/discovery.h"
#include "run/empty_survey.h"
#include "run/network_stage.h"
#include "run/report.h"
#include "run/soak_stage.h"
#include "verdict/retest.h"

/* Longer than the leaders' grace period, and shorter than mpirun's 1 s between SIGTERM and SIGKILL.
 */
static constexpr double REPLY_GRACE_SECONDS = 0.6;
/* Time without a sampling heartbeat after which a step counts as stalled. */
static constexpr double STALL_SECONDS = 1.2;
static constexpr double UNRESPONSIVE_SECONDS = 3.0;
#define SOAK_SAVE_SECONDS 60

struct coordinator {
    struct rank *rank;
    const struct rank_group *leaders;
    struct checkpoint *checkpoint;
    struct progress progress;
    struct collector collector;
    bool *is_selected; /* [gpu_index]: participates in the next step */
    bool is_sampling;  /* a sampling step is in progress */
    double next_liveness_check;
    double next_progress_seconds; /* soak time of the next progress message */
    retest_vector candidates;
};

/* Some networks abort the job on a dead node before --timeout expires, so the file records the rank
 * early. */
static void record_unresponsive_rank(struct coordinator *coordinator) {
    if (clock_get_monotonic() < coordinator->next_liveness_check)
        return;
    coordinator->next_liveness_check = clock_get_monotonic() + 0.5;
    int stalled_rank = messages_find_late_neighbour(UNRESPONSIVE_SECONDS);
    char *message = stalled_rank < 0
                        ? string_format("%s", "")
                        : string_format("rank %d on %s stopped responding", stalled_rank,
                                        coordinator->rank->world.node_names[stalled_rank]);
    if (strcmp(message, survey_get_attribute(coordinator->checkpoint->survey, "stopped")) != 0) {
        survey_set_attribute(coordinator->checkpoint->survey, "stopped", message);
        coordinator->checkpoint->changed = true;
        coordinator->checkpoint->next_time =
            stalled_rank < 0 ? coordinator->checkpoint->next_time : 0;
    }
    free(message);
}

/* Saves earlier results while a hung GPU blocks a step. */
static void save_while_idle(void *context) {
    struct coordinator *coordinator = context;
    record_unresponsive_rank(coordinator);
    if (!coordinator->is_sampling || messages_get_idle_seconds() > STALL_SECONDS)
        checkpoint_save_if_due(coordinator->checkpoint);
}

static void report_unknown(struct packet *report, const char *node) {
    struct gpu_record record = gpu_record_make_unknown();
    record.status = STATUS_UNMEASURED;
    STRING_COPY(record.node, node);
    STRING_COPY(record.reason, "the survey ended before this node had reported its GPUs");
    report_append_record(report, &record);
}

/* Returns rank 0's node and the other nodes in Slurm's node list. */
static struct string_table list_node_names(const struct rank *rank, const struct launch *launch) {
    struct string_table nodes = {};
    const char *step = getenv("SLURM_STEP_NODELIST"), *job = getenv("SLURM_JOB_NODELIST");
    string_table_add(&nodes, rank->host.name);
    if (!launch->is_single_node && (step || job))
        hostlist_expand(step ? step : job, &nodes);
    return nodes;
}

void coordinator_save_placeholder(const struct rank *rank, const struct launch *launch,
                                  struct checkpoint *checkpoint) {
    struct string_table nodes = list_node_names(rank, launch);
    survey_free(checkpoint->survey);
    struct survey *survey = checkpoint->survey = survey_new(nodes.count);
    survey->simulated = gpu_is_simulated;
    for (size_t gpu_index = 0; gpu_index < nodes.count; gpu_index++) {
        survey->gpus[gpu_index].status = STATUS_UNMEASURED;
        STRING_COPY(survey->gpus[gpu_index].node, nodes.strings[gpu_index]);
        STRING_COPY(
            survey->gpus[gpu_index].reason,
            "MPI did not start, or the job ended before it had found its GPUs; see its log");
    }
    string_table_free(&nodes);
    checkpoint_save(checkpoint);
}

static void collect_gpus(struct coordinator *coordinator) {
    size_t nodes = coordinator->leaders->count;
    struct packet *reports = alloc_zeroed(nodes, sizeof *reports);
    messages_set_idle_task(save_while_idle, coordinator);
    discovery_assign_gpus(coordinator->rank, reports);
    for (size_t node = 0; node < nodes; node++)
        if (node ? !messages_receive(coordinator->leaders->ranks[node], CHANNEL_REPORT, INFINITY,
                                     &reports[node])
                 : !reports->size)
            report_unknown(&reports[node],
                           coordinator->rank->world.node_names[coordinator->leaders->ranks[node]]);
    coordinator->collector.on_fault = coordinator->progress.on_fault;
    empty_survey_create(&coordinator->collector, coordinator->rank->request, reports, nodes);
    survey_free(coordinator->checkpoint->survey);
    coordinator->checkpoint->survey = coordinator->collector.survey;
    coordinator->checkpoint->changed = true;
    coordinator->checkpoint->next_time = 0;
    for (size_t node = 0; node < nodes; node++)
        packet_free(&reports[node]);
    free(reports);
    coordinator->is_selected =
        alloc_zeroed(coordinator->collector.survey->gpu_count, sizeof *coordinator->is_selected);
}

static void receive_report(struct coordinator *coordinator, size_t node, enum channel channel,
                           const struct step_destination *destination) {
    struct packet report = {};
    int leader = coordinator->leaders->ranks[node];
    if (messages_receive(leader, channel, REPLY_GRACE_SECONDS, &report))
        collector_add_report(&coordinator->collector, node, destination, &report);
    else if (messages_is_unresponsive(leader))
        collector_mark_node_lost(&coordinator->collector, node, leader);
    packet_free(&report);
    coordinator->checkpoint->changed = true;
}

/* Serialises the step for `node`, followed by the tasks of its selected GPUs. */
static void pack_step(const struct coordinator *coordinator, struct step *step,
                      const bool *is_selected, const char *tasks, size_t task_size, size_t node,
                      struct packet *message) {
    const size_t *first = &coordinator->collector.first_gpu[node];
    memset(step->is_selected, 0, sizeof step->is_selected);
    memcpy(step->is_selected, is_selected + first[0], first[1] - first[0]);
    packet_free(message);
    packet_append(message, step, sizeof *step);
    for (size_t gpu_index = first[0]; tasks && gpu_index < first[1]; gpu_index++)
        if (is_selected[gpu_index])
            packet_append(message, tasks + gpu_index * task_size, task_size);
}

static void dispatch_step(void *context, struct step step, const bool *is_selected,
                          const void *tasks, size_t task_size,
                          struct step_destination destination) {
    struct coordinator *coordinator = context;
    if (messages_get_stop_cause() ||
        !memchr(is_selected, true, coordinator->collector.survey->gpu_count))
        return;
    struct packet message = {}, report = {};
    destination.step = &step;
    coordinator->is_sampling = step.kind != STEP_OPEN;
    /* Node 0 is packed last, and `message` is then reused for it. */
    for (size_t node = coordinator->leaders->count; node--;) {
        pack_step(coordinator, &step, is_selected, tasks, task_size, node, &message);
        if (node && rank_group_is_active(coordinator->leaders, node))
            messages_send(coordinator->leaders->ranks[node], CHANNEL_WORK, &message);
    }
    if (rank_group_broadcast(&coordinator->rank->world.node, &message))
        rank_run_step(coordinator->rank, &message, &report);
    collector_add_report(&coordinator->collector, 0, &destination, &report);
    coordinator->checkpoint->changed = true;
    for (size_t node = 1; node < coordinator->leaders->count; node++)
        receive_report(coordinator, node, CHANNEL_REPORT, &destination);
    packet_free(&message);
    packet_free(&report);
    coordinator->is_sampling = false;
    checkpoint_save_if_due(coordinator->checkpoint);
}

static void run_step(struct coordinator *coordinator, struct step step, struct series *series,
                     size_t size) {
    dispatch_step(coordinator, step, coordinator->is_selected, nullptr, 0,
                  (struct step_destination){.series = series, .size = size});
}

static bool is_usable(const struct gpu_record *gpu) {
    return gpu->rank >= 0 && gpu->status == STATUS_OK;
}

/* Runs a step without measurements on every usable GPU whose node has at least `min_ranks` ranks.
 */
static void run_plain_step(struct coordinator *coordinator, enum step_kind kind, uint64_t size,
                           size_t min_ranks) {
    const struct survey *survey = coordinator->collector.survey;
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        const struct gpu_record *gpu = &survey->gpus[gpu_index];
        coordinator->is_selected[gpu_index] =
            (kind == STEP_OPEN ? gpu->rank >= 0 : is_usable(gpu)) &&
            coordinator->collector.rank_counts[gpu->node_index] >= min_ranks;
    }
    run_step(coordinator, (struct step){.kind = kind, .params.size = size}, nullptr, 0);
}

static struct step make_measurement_step(const struct coordinator *coordinator, size_t index,
                                         size_t size, enum step_kind kind) {
    const struct planned_mode *planned = &coordinator->collector.plan.modes[index];
    return (struct step){
        .kind = kind,
        .params = {.mode = (int32_t)(planned->mode - modes),
                   .size = planned->sizes[size],
                   .is_user_size = planned->is_user_size,
                   .is_default_size = !planned->is_user_size && planned->size_count == 1,
                   .samples = planned->samples,
                   .time_budget = planned->time_budget,
                   .partner = -1,
                   .contender_count = 1}};
}

/* The kind of step that produces a measurement. A node's only GPU is measured once for both phases.
 */
static enum step_kind get_step_kind(const struct coordinator *coordinator,
                                    const struct series *series, struct measurement_key key) {
    if (series->target_kind)
        return series->target_kind == TARGET_NUMA_NODE ? STEP_NUMA : STEP_PAIRS;
    if (coordinator->collector
            .rank_counts[coordinator->collector.survey->gpus[key.subject.gpu_index].node_index] ==
        1)
        key.phase = series->phase_count - 1;
    return series->phases[key.phase] == PHASE_SOLO ? STEP_SOLO : STEP_TOGETHER;
}

/* A retest of the `together` phase or of pairs needs all GPUs of the node. */
static void select_entire_nodes(struct coordinator *coordinator) {
    for (size_t node = 0; node < coordinator->collector.node_count; node++) {
        size_t first = coordinator->collector.first_gpu[node],
               end = coordinator->collector.first_gpu[node + 1];
        bool any = memchr(coordinator->is_selected + first, true, end - first);
        for (size_t gpu_index = first; gpu_index < end; gpu_index++)
            coordinator->is_selected[gpu_index] =
                any && is_usable(&coordinator->collector.survey->gpus[gpu_index]);
    }
}

/* Runs the measurements of series `index` for which `is_pending` is set. */
static void measure_series(struct coordinator *coordinator, size_t index, const bool *is_pending,
                           bool retest) {
    struct series *series = coordinator->collector.survey->series[index];
    for (size_t size = 0; size < series->size_count; size++)
        for (enum step_kind kind = STEP_SOLO; kind <= STEP_PAIRS; kind++) {
            memset(coordinator->is_selected, 0, series->gpu_count);
            for (size_t measurement_index = size;
                 measurement_index < series_count_measurements(series);
                 measurement_index += series->size_count) {
                struct measurement_key key = series_get_key(series, measurement_index);
                coordinator->is_selected[key.subject.gpu_index] |=
                    is_pending[measurement_index] &&
                    get_step_kind(coordinator, series, key) == kind;
            }
            if (retest && kind != STEP_SOLO && kind != STEP_NUMA)
                select_entire_nodes(coordinator);
            struct step step = make_measurement_step(coordinator, index, size, kind);
            step.params.retest = retest;
            if (retest)
                step.params.time_budget = 0;
            run_step(coordinator, step, series, size);
        }
}

static void measure_series_by_status(struct coordinator *coordinator, size_t index,
                                     enum status status) {
    const struct series *series = coordinator->collector.survey->series[index];
    bool *is_pending = alloc_zeroed(series_count_measurements(series), sizeof *is_pending);
    for (size_t measurement_index = 0; measurement_index < series_count_measurements(series);
         measurement_index++)
        is_pending[measurement_index] = series->status[measurement_index] == status;
    measure_series(coordinator, index, is_pending, status == STATUS_OK);
    free(is_pending);
}

static void report_progress(const struct coordinator *coordinator, const char *description,
                            size_t done) {
    if (coordinator->progress.on_step && !messages_get_stop_cause())
        coordinator->progress.on_step(description, done, coordinator->collector.plan.count);
}

/* Starts the samples of series `index` on each GPU that is alone on its node. With several GPUs,
 * the `together` phase needs barriers around its samples. */
static void start_background(struct coordinator *coordinator, size_t index) {
    const struct collector *collector = &coordinator->collector;
    struct series *series = collector->survey->series[index];
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++) {
        const struct gpu_record *gpu = &collector->survey->gpus[gpu_index];
        coordinator->is_selected[gpu_index] =
            is_usable(gpu) && collector->rank_counts[gpu->node_index] == 1;
    }
    run_step(coordinator, make_measurement_step(coordinator, index, 0, STEP_BACKGROUND), series, 0);
}

static void measure_all(struct coordinator *coordinator) {
    const struct plan *plan = &coordinator->collector.plan;
    bool is_exported = false;
    bool is_measured[MODES_MAX] = {};
    run_plain_step(coordinator, STEP_OPEN, 0, 1);
    if (plan->cost_bytes)
        run_plain_step(coordinator, STEP_COSTS, plan->cost_bytes, 1);
    for (size_t i = 0; i < plan_count_node_modes(plan); i++) {
        const struct series *series = coordinator->collector.survey->series[i];
        if (series->sustained || is_measured[i])
            continue;
        report_progress(coordinator, series->name, i);
        if (plan->modes[i].mode->path == PATH_PEER_LINK && !is_exported) {
            run_plain_step(coordinator, STEP_EXPORT, plan->peer_bytes, 2);
            is_exported = true;
        }
        const struct planned_mode *planned = &plan->modes[i];
        if (planned->starts_overlap)
            start_background(coordinator, planned->overlapped_index);
        measure_series_by_status(coordinator, i, STATUS_UNMEASURED);
        if (planned->ends_overlap) {
            measure_series_by_status(coordinator, planned->overlapped_index, STATUS_UNMEASURED);
            is_measured[planned->overlapped_index] = true;
        }
    }
}

/* Implements --twice: a run cannot know which measurements will be outliers after a merge. */
static void measure_twice(struct coordinator *coordinator) {
    const struct plan *plan = &coordinator->collector.plan;
    report_progress(coordinator, "second measurements", plan_count_node_modes(plan));
    for (size_t i = 0; i < plan_count_node_modes(plan); i++)
        if (plan->modes[i].mode->flags & MODE_CONFIRMED)
            measure_series_by_status(coordinator, i, STATUS_OK);
}

static void find_retest_candidates(void *context) {
    struct coordinator *coordinator = context;
    survey_summarize(coordinator->collector.survey);
    coordinator->candidates =
        retest_list_measurements(coordinator->collector.survey, coordinator->checkpoint->baseline);
}

static void retest_candidates(struct coordinator *coordinator) {
    messages_run_blocking_task(find_retest_candidates, coordinator);
    if (coordinator->candidates.count)
        report_progress(coordinator, "retests",
                        plan_count_node_modes(&coordinator->collector.plan));
    for (size_t i = 0; i < coordinator->candidates.count;) {
        size_t index = coordinator->candidates.items[i].series_index;
        bool *is_pending =
            alloc_zeroed(series_count_measurements(coordinator->collector.survey->series[index]),
                         sizeof *is_pending);
        for (; i < coordinator->candidates.count &&
               coordinator->candidates.items[i].series_index == index;
             i++)
            is_pending[coordinator->candidates.items[i].measurement] = true;
        measure_series(coordinator, index, is_pending, true);
        free(is_pending);
    }
    VECTOR_FREE(&coordinator->candidates);
}

/* Rate-limits the checkpoints and progress messages of a long soak. */
static void report_soak_progress(void *context, double seconds) {
    struct coordinator *coordinator = context;
    double total_seconds = plan_get_soak_seconds(coordinator->rank->request);
    coordinator->checkpoint->min_interval = fmin(SOAK_SAVE_SECONDS, seconds / 20);
    if (seconds < coordinator->next_progress_seconds)
        return;
    coordinator->next_progress_seconds = seconds + total_seconds / 100;
    char *description = string_format("soak, %s of %s", soak_format_duration(seconds).string,
                                      soak_format_duration(total_seconds).string);
    report_progress(coordinator, description,
                    plan_count_node_modes(&coordinator->collector.plan) - 1);
    free(description);
}

/* Runs after the short measurements and retests, which need GPUs that are not yet hot. */
static void run_soak(struct coordinator *coordinator) {
    struct series *series = survey_find_series(coordinator->collector.survey, "soak");
    if (series)
        soak_stage_run(
            (struct step_dispatcher){&coordinator->collector, coordinator, dispatch_step}, series,
            plan_get_soak_seconds(coordinator->rank->request), report_soak_progress);
}

/* The worker's last task, since CUPTI slows the process that loads it. */
static void count_migrations(struct coordinator *coordinator, enum step_kind kind) {
    for (size_t i = 0; i < coordinator->collector.plan.count; i++) {
        struct series *series = coordinator->collector.survey->series[i];
        if (!mode_uses_memory(coordinator->collector.plan.modes[i].mode, MEMORY_MANAGED))
            continue;
        for (size_t size = 0; size < series->size_count; size++) {
            for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++)
                coordinator->is_selected[gpu_index] =
                    series
                        ->status[series_get_index(series, subject_from_gpu(gpu_index), 0, size)] ==
                    STATUS_OK;
            run_step(coordinator, make_measurement_step(coordinator, i, size, kind), series, size);
        }
    }
}

/* A network failure can abort the job, so all other results are saved first. */
static void measure_network(struct coordinator *coordinator) {
    const struct plan *plan = &coordinator->collector.plan;
    if (plan_count_node_modes(plan) == plan->count || messages_get_stop_cause())
        return;
    report_progress(coordinator, "NCCL's modes", plan_count_node_modes(plan));
    checkpoint_save(coordinator->checkpoint);
    double start = clock_get_monotonic();
    network_stage_run(
        (struct step_dispatcher){&coordinator->collector, coordinator, dispatch_step});
    char *seconds = string_format("%.2f", clock_get_monotonic() - start);
    survey_set_attribute(coordinator->collector.survey, "network_time", seconds);
    free(seconds);
}

static void record_completion(struct coordinator *coordinator, int stopped_by) {
    struct survey *survey = coordinator->collector.survey;
    survey->complete = !stopped_by && !coordinator->collector.timeout_message;
    if (coordinator->collector.timeout_message)
        survey_set_attribute(survey, "stopped", coordinator->collector.timeout_message);
    else if (!stopped_by && *survey_get_attribute(survey, "stopped"))
        survey_set_attribute(survey, "stopped", "");
    else if (stopped_by)
        survey_set_attribute(survey, "stopped",
                             stopped_by > 0 ? strsignal(stopped_by) : "a signal to another rank");
}

static void close_survey(struct coordinator *coordinator) {
    int stopped_by = messages_get_stop_cause();
    struct packet report = {};
    messages_set_idle_task(nullptr, nullptr);
    /* The launcher's SIGKILL may arrive before all ranks have replied. */
    record_completion(coordinator, stopped_by);
    if (stopped_by && coordinator->rank->world.size > 1)
        checkpoint_save(coordinator->checkpoint);
    rank_group_broadcast(coordinator->leaders, &report);
    rank_group_broadcast(&coordinator->rank->world.node, &report);
    rank_find_unresponsive(coordinator->rank, &report);
    collector_add_report(&coordinator->collector, 0, nullptr, &report);
    packet_free(&report);
    for (size_t node = 1; node < coordinator->leaders->count; node++)
        receive_report(coordinator, node, CHANNEL_CLOSING, nullptr);
    record_completion(coordinator, stopped_by);
    coordinator->checkpoint->preserves_file = false;
    checkpoint_save(coordinator->checkpoint);
    coordinator->rank->all_responsive = !coordinator->collector.timeout_message;
}

void coordinator_run_survey(struct rank *rank, struct checkpoint *checkpoint,
                            struct progress progress) {
    struct coordinator *coordinator = alloc_zeroed(1, sizeof *coordinator);
    coordinator->rank = rank;
    coordinator->leaders = &rank->world.leaders;
    coordinator->checkpoint = checkpoint;
    coordinator->progress = progress;
    collect_gpus(coordinator);
    measure_all(coordinator);
    if (rank->request->twice)
        measure_twice(coordinator);
    if (!messages_get_stop_cause())
        retest_candidates(coordinator);
    run_soak(coordinator);
    run_plain_step(coordinator, STEP_READ_HEALTH, 0, 1);
    count_migrations(coordinator, STEP_MIGRATE);
    count_migrations(coordinator, STEP_COUNT_MIGRATION);
    measure_network(coordinator);
    close_survey(coordinator);
    collector_close(&coordinator->collector);
    free(coordinator->is_selected);
    free(coordinator);
}
