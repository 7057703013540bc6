/* Combines a GPU's records. */
#include "history/records.h"

#include <math.h>
#include <string.h>

#include "base/order.h"
#include "base/string_util.h"
#include "history/strength.h"
#include "model/columns.h"
#include "model/xid.h"

/* Copies `field` from `older` if `is_known` is true of that record and not yet of `gpu`. */
#define FILL_FIELD(field, is_known)                                                                \
    (!(gpu->is_known) && older->is_known && memcpy(&gpu->field, &older->field, sizeof gpu->field))

/* A run reads only what its modes need, while earlier results still need their evidence. Returns
 * whether `older` supplied anything. */
static bool fill_unknown_values(struct gpu_record *gpu, const struct gpu_record *older) {
    const struct gpu_record defaults = gpu_record_make_unknown();
    bool is_filled = FILL_FIELD(network, network.infiniband >= 0);
    is_filled |= FILL_FIELD(nvlinks, nvlinks.count >= 0);
    is_filled |= FILL_FIELD(path, path.hop_count > 0);
    is_filled |= FILL_FIELD(costs, cost_bytes > 0) && FILL_FIELD(cost_bytes, cost_bytes > 0);
    for (const struct column *column = gpu_columns; column < gpu_columns + gpu_column_count;
         column++) {
        size_t item_count =
            column->repetition ? repetition_count_items(column->repetition, gpu) : 1;
        for (size_t i = 0; column->flags & COLUMN_KEPT && i < item_count; i++)
            if (column_is_equal(column, gpu, &defaults, i) &&
                !column_is_equal(column, older, &defaults, i)) {
                memcpy(column_get_field(column, gpu, i), column_get_field(column, older, i),
                       column->size);
                is_filled = true;
            }
    }
    return is_filled;
}

/* The same for the health state, which belongs to the device wherever it is installed. */
static bool fill_unknown_health(struct gpu_record *gpu, const struct gpu_record *older) {
    bool is_filled = FILL_FIELD(health.ecc_corrected, health.ecc_corrected >= 0);
    is_filled |= FILL_FIELD(health.ecc_uncorrected, health.ecc_uncorrected >= 0);
    is_filled |= FILL_FIELD(health.remap_pending, health.remap_pending >= 0);
    is_filled |= FILL_FIELD(health.remap_failed, health.remap_failed >= 0);
    is_filled |= FILL_FIELD(health.memory_unrepairable, health.memory_unrepairable >= 0);
    is_filled |= FILL_FIELD(health.recovery_action, health.recovery_action != RECOVERY_UNKNOWN);
    if (!gpu->earlier_ecc && older->health.ecc_uncorrected > 0) {
        gpu->earlier_ecc = older->health.ecc_uncorrected;
        is_filled = true;
    }
    return is_filled;
}

/* Adds the Xids of `source` to `health`, and returns whether any code was new. */
static bool add_xids(struct health *health, const struct health *source) {
    size_t length = strlen(health->xids);
    struct xid_events events = xid_list_events(source);
    for (size_t i = 0; i < events.count; i++)
        xid_record_event(health, events.items[i]);
    return strlen(health->xids) != length;
}

static int compare_newest_first(const void *left, const void *right) {
    const struct record *a = *(struct record *const *)left, *b = *(struct record *const *)right;
    ORDER_BY(b->run, a->run);
    ORDER_BY(a, b);
    return 0;
}

/* An Xid stays in effect until later runs have monitored Xids to completion, with the same paths
 * under load and a soak at least as long. ECC errors and remaps are device state, so their latest
 * value applies. */
static void derive_health(struct gpu_record *gpu, const identity_list *device) {
    record_list records = {};
    VECTOR_FOR_EACH (identity, device)
        for (size_t i = 0; i < (*identity)->record_count; i++)
            VECTOR_PUSH(&records, &(*identity)->records[i]);
    VECTOR_SORT(&records, compare_newest_first);
    int32_t xids_watched = gpu->health.xids_watched;
    gpu->health = gpu_record_make_unknown().health;
    gpu->health.xids_watched = xids_watched;
    struct health reported_health = gpu->health, cleared_health = gpu->health;
    struct test_strength later_strength = {},
                         strongest = {}; /* of the later runs; and with this run */
    VECTOR_FOR_EACH (item, &records) {
        struct record *record = *item;
        const struct gpu_record *older = record->gpu;
        later_strength =
            item > records.items && item[-1]->run != record->run ? strongest : later_strength;
        struct test_strength required = {.duration_s = older->soak_duration,
                                         .counters = COUNTER_XID,
                                         .paths = (unsigned)older->loaded_paths};
        record->is_needed |= fill_unknown_health(gpu, older);
        if (*older->health.xids && !history_is_as_strong(later_strength, required)) {
            add_xids(&gpu->health, &older->health);
            add_xids(&reported_health, &older->health);
            record->is_needed = true;
        } else if (*older->health.xids && add_xids(&reported_health, &older->health)) {
            add_xids(&cleared_health, &older->health);
            record->is_needed = true;
        }
        if (older->status == STATUS_OK && history_get_counters(older) & COUNTER_XID &&
            !history_is_as_strong(strongest, required)) {
            strongest.counters = COUNTER_XID;
            strongest.duration_s = fmax(strongest.duration_s, required.duration_s);
            strongest.paths |= required.paths;
            record->is_needed = true;
        }
    }
    if (*cleared_health.xids)
        STRING_COPY(gpu->earlier_xids, cleared_health.xids);
    if (gpu->health.ecc_uncorrected > 0)
        gpu->earlier_ecc = 0;
    VECTOR_FREE(&records);
}

struct gpu_record history_derive_record(const struct gpu_registry *registry,
                                        const struct identity *identity) {
    struct gpu_record gpu = *identity->current->gpu;
    gpu.run = identity->current->run;
    /* A run that did not finish clears no fault. */
    const struct record *conclusive = history_select_record(identity, history_is_conclusive);
    if (conclusive && conclusive->gpu->status != STATUS_OK) {
        gpu.status = conclusive->gpu->status;
        gpu.is_unresponsive = 0;
        STRING_COPY(gpu.reason, conclusive->gpu->reason);
    }
    for (size_t i = 0; identity->record_count > 1 && i < identity->record_count; i++)
        identity->records[i].is_needed |= fill_unknown_values(&gpu, identity->records[i].gpu);
    const identity_list *device = &registry->by_device[identity->device];
    if (identity->record_count > 1 || device->count > 1)
        derive_health(&gpu, device);
    if (identity->gpu_index >= 0) {
        STRING_COPY(gpu.node, registry->nodes.strings[identity->node]);
        gpu.slot = identity->slot;
        gpu.not_seen |= identity->is_unseen;
    }
    return gpu;
}

const char *history_find_corruption_trace(const struct gpu_registry *registry,
                                          const struct identity *identity) {
    struct record *newest = nullptr;
    VECTOR_FOR_EACH (location, &registry->by_device[identity->device])
        for (struct record *record = (*location)->records;
             record < (*location)->records + (*location)->record_count; record++)
            if (*record->gpu->earlier_fault && (!newest || record->run > newest->run))
                newest = record;
    if (newest)
        newest->is_needed = true;
    return newest ? newest->gpu->earlier_fault : "";
}
