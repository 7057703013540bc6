/* Selects each mode's results from a merge's inputs. */
#pragma once

#include "history/registry.h"

/* The mapping of one measurement from an input to a series of the output. */
struct placement {
    const struct source *source;
    const struct series *series; /* in `source` */
    size_t measurement;
    int32_t run;
    size_t gpu_index, target_index; /* a NUMA node's target index is assigned later */
    int32_t target_id;              /* the partner's GPU index or the NUMA node's number; or -1 */
    int32_t reference_partner;      /* to be set; or -1 */
};
typedef VECTOR(struct placement) placement_vector;

struct selection {
    placement_vector visible;  /* for the view */
    placement_vector retained; /* for `earlier_results`, whose GPU indices are `result_index` */
    size_t depth_count;        /* the maximum number of results in effect for one measurement */
};

/* Selects the results of `mode` for a view.
 *
 * A result stays in effect until a later, equal or stronger test replaces it. View 0 has the latest
 * of those in effect, and view `depth` that many before it, or the oldest. `gpus` are the view's
 * records, which receive the evidence of their results' runs.
 *
 * Only with `result_records`, to which it appends the GPUs of `earlier_results`, does it fill
 * `retained`, count the inputs' results, and record cleared corruption in the inputs' records. */
struct selection history_select_results(struct gpu_registry *registry, const char *mode,
                                        size_t depth, struct gpu_record *gpus,
                                        record_list *result_records);
void history_free_selection(struct selection *selection);

/* Notes in `gpu->earlier_fault` that a corrupt measurement of `survey` has been superseded.
 * Corruption is often intermittent, so a clean rerun must not erase all trace of it. */
void history_record_corruption(struct gpu_record *gpu, const struct survey *survey,
                               const struct series *series, size_t measurement);
