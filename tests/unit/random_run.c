/* Generates random runs. */
#include "unit/random_run.h"

#include <stdio.h>
#include <string.h>

#include "base/string_util.h"
#include "model/modes.h"
#include "model/soak.h"

static unsigned draw_index(unsigned *state, size_t limit) {
    return (unsigned)((size_t)rand_r(state) / 16 % limit);
}

static struct gpu_record draw_gpu(unsigned *state, unsigned node, unsigned position) {
    struct gpu_record gpu = gpu_record_make_unknown();
    unsigned event = draw_index(state, 24);
    snprintf(gpu.node, sizeof gpu.node, "n%u", node);
    if (event == 0) {
        gpu.status = STATUS_MISSING;
        return gpu;
    }
    /* Event 1 is a replacement, and event 2 a spare that moves between the nodes. */
    snprintf(gpu.uuid, sizeof gpu.uuid, "GPU-00000000-0000-0000-0000-00000000%u%u%u",
             event == 2 ? 9 : node, position, event == 1);
    snprintf(gpu.pci, sizeof gpu.pci, "0000:%02x:00.0", position);
    STRING_COPY(gpu.model, "H100");
    gpu.status = event == 3 ? STATUS_HUNG : STATUS_OK;
    gpu.health.xids_watched = draw_index(state, 3) > 0;
    if (gpu.health.xids_watched) {
        gpu.health.ecc_uncorrected = draw_index(state, 8) ? 0 : 1 + draw_index(state, 3);
        STRING_COPY(gpu.health.xids, draw_index(state, 5)   ? ""
                                     : draw_index(state, 2) ? "79"
                                                            : "48");
        gpu.telemetry.link_width = draw_index(state, 2) ? 16 : 8;
        gpu.power_limit = 600 + draw_index(state, 100);
    }
    return gpu;
}

static struct survey *draw_gpus(unsigned *state) {
    struct survey *survey = survey_new(RANDOM_NODE_COUNT * RANDOM_SLOT_COUNT);
    unsigned node_count = 1 + draw_index(state, (1U << RANDOM_NODE_COUNT) - 1);
    survey->gpu_count = 0;
    for (unsigned node = 0; node < RANDOM_NODE_COUNT; node++) {
        unsigned first = draw_index(state, 6) ? 0 : 1;
        for (unsigned position = first; node_count >> node & 1 && position < RANDOM_SLOT_COUNT;
             position++) {
            struct gpu_record *gpu = &survey->gpus[survey->gpu_count];
            *gpu = draw_gpu(state, node, position);
            gpu->slot = (int32_t)(position - first);
            gpu->rank = (int32_t)survey->gpu_count++;
            gpu->is_partial_allocation = (int32_t)first;
        }
    }
    survey_index_nodes(survey);
    return survey;
}

/* The id of a subject's target; -1 if it has none. */
static int32_t find_target(const struct survey *survey, const struct series *series,
                           struct subject subject) {
    const struct gpu_record *gpu = &survey->gpus[subject.gpu_index];
    if (series->target_kind == TARGET_NUMA_NODE)
        return gpu->slot ? -1 : (int32_t)subject.target_index;
    for (size_t i = 0; i < survey->gpu_count; i++) {
        const struct gpu_record *other = &survey->gpus[i];
        bool is_partner =
            series->target_kind == TARGET_PEER
                ? other->node_index == gpu->node_index &&
                      (size_t)other->slot == subject.target_index
                : other->slot == gpu->slot &&
                      (size_t)(other->node_index + gpu->node_index) % RANDOM_NODE_COUNT ==
                          subject.target_index;
        if (is_partner && other != gpu && *other->uuid)
            return (int32_t)i;
    }
    return -1;
}

static void add_soak_batches(struct series *series, size_t measurement, float duration) {
    for (int half = 0; half < 2; half++) {
        size_t batch = series_add_batch(series, measurement);
        series->values[batch * series->sample_count] = 3000;
        series_set_aux(series, AUX_ELAPSED, batch, (float)half * duration / 2);
        series_set_aux(series, AUX_LENGTH, batch, duration / 2);
    }
}

static void add_series(struct survey *survey, unsigned *state, const char *name) {
    struct series shape = mode_get_series_shape(mode_find(name));
    uint64_t sizes[] = {4 * KIB, MIB, 64 * MIB};
    shape.sizes = sizes + draw_index(state, 2);
    shape.size_count = shape.sustained ? 1 : 1 + draw_index(state, 2);
    shape.sample_count = shape.sustained ? 1 : 1 + draw_index(state, 3);
    shape.target_count = RANDOM_SLOT_COUNT;
    struct series *series = survey_add_series(survey, &shape);
    float duration = (float)(10 << draw_index(state, 4));
    for (size_t i = 0; i < series_count_measurements(series); i++) {
        static const enum status faults[] = {STATUS_CORRUPT, STATUS_ERROR, STATUS_UNMEASURED,
                                             STATUS_LOST, STATUS_SKIPPED};
        struct subject subject = series_get_key(series, i).subject;
        int32_t target = series->target_kind ? find_target(survey, series, subject) : 0;
        unsigned event = draw_index(state, 40);
        if (target < 0 || !*survey->gpus[subject.gpu_index].uuid) {
            series->status[i] = STATUS_ABSENT;
            continue;
        }
        if (series->target_kind)
            *series_get_target(series, subject) = target;
        if (event < COUNT_OF(faults)) {
            series->status[i] = (uint8_t)faults[event];
            series->reason[i] =
                survey_add_reason(survey, draw_index(state, 2) ? "first reason" : "second reason");
            continue;
        }
        series->status[i] = STATUS_OK;
        for (size_t sample = 0; sample < series->sample_count; sample++)
            series->values[i * series->sample_count + sample] =
                (float)(10 + draw_index(state, 1000)) / 20;
        if (series->target_kind == TARGET_ROUND)
            series_set_aux(series, AUX_RECEIVED, i, (float)(1 + draw_index(state, 50)));
        if (series->sustained) {
            add_soak_batches(series, i, duration);
        } else if (!series->target_kind && event == 10) {
            size_t retest = series_add_batch(series, i);
            series->values[retest * series->sample_count] = 55;
        }
    }
}

struct survey *random_run_create(unsigned seed) {
    static const char *const mode_names[] = {"pinned_h2d", "numa_memory", "peer_copy_read", "soak",
                                             "net_send"};
    static const char *const rules[] = {"accept * xid", "floor * pinned_h2d 10",
                                        "accept * link_width"};
    unsigned state = seed * 2654435761U;
    struct survey *survey = draw_gpus(&state);
    char created[32];
    snprintf(created, sizeof created, "2027-01-01T00:00:0%uZ", draw_index(&state, 3));
    survey_set_attribute(survey, "created", created);
    survey->file_time = 1 + draw_index(&state, 2);
    survey->simulated = true;
    survey->complete = draw_index(&state, 8) > 0;
    for (size_t i = 0; i < COUNT_OF(mode_names); i++)
        if (!i || draw_index(&state, 2))
            add_series(survey, &state, mode_names[i]);
    for (unsigned count = draw_index(&state, 3); count--;)
        string_table_add(&survey->rules, rules[draw_index(&state, COUNT_OF(rules))]);
    for (size_t i = 0; survey_find_series(survey, "net_send") && i < survey->gpu_count; i++)
        survey->gpus[i].network.infiniband = (int32_t)draw_index(&state, 4);
    return survey;
}
