/* Files of versions 0.1.0 and 0.2.0 store no baseline, only the findings that one gave. Their
 * failures must stay in effect, so a baseline is reconstructed: a copy of the file's results, with
 * each failure's expected value in place of the measured one. */
#include <math.h>
#include <string.h>

#include "base/string_util.h"
#include "file/survey_reader.h"
#include "model/modes.h"
#include "model/subset.h"
#include "model/summary.h"

constexpr size_t FINDINGS_MAX = 10 * READ_GPUS_MAX;
/* A finding gives values only for its worst mode. A host link can also fail by a smaller loss in
 * all its modes, so the others are restored by at most this factor, which is just enough for that.
 */
constexpr double OTHER_MODE_FACTOR_MAX = 1.25;

static bool is_baseline_failure(const struct finding *finding) {
    /* Only a baseline knows the UUID of a missing GPU. */
    return !strcmp(finding->basis, "baseline") ||
           (!strcmp(finding->cause, "missing") && *finding->gpu);
}

static bool read_failures(const struct h5_group *group, finding_vector *failures,
                          struct error *err) {
    string_vector severities, strings[FINDING_STRING_COUNT] = {};
    bool is_read = h5_group_read_strings(group, "finding_severity", ANY_LENGTH, FINDINGS_MAX,
                                         &severities, err);
    size_t count = is_read ? severities.count : 0;
    float *numbers = alloc_nans(FINDING_NUMBER_COUNT * count);
    for (size_t k = 0; is_read && count && k < FINDING_NUMBER_COUNT; k++)
        if (h5_group_has(group, finding_number_names[k]))
            is_read = h5_group_read(group, finding_number_names[k], (struct h5_shape){1, {count}},
                                    H5T_NATIVE_FLOAT, numbers + k * count, err);
    for (size_t k = 0; is_read && count && k < FINDING_STRING_COUNT; k++)
        if (h5_group_has(group, finding_string_names[k]))
            is_read = h5_group_read_strings(group, finding_string_names[k], count, count,
                                            &strings[k], err);
    for (size_t i = 0; is_read && i < count; i++) {
        struct finding finding = {.severity = SEVERITY_FAIL};
        for (size_t k = 0; k < FINDING_NUMBER_COUNT; k++)
            *finding_get_number(&finding, k) = numbers[k * count + i];
        for (size_t k = 0; k < FINDING_STRING_COUNT; k++)
            *finding_get_string(&finding, k) = strings[k].count ? strings[k].items[i] : "";
        if (!strcmp(severities.items[i], "fail") && is_baseline_failure(&finding))
            VECTOR_PUSH(failures, finding_copy(&finding));
    }
    for (size_t k = 0; k < FINDING_STRING_COUNT; k++)
        h5_free_strings(&strings[k]);
    h5_free_strings(&severities);
    free(numbers);
    return is_read;
}

/* Whether `value` is nearer to the finding's measured value than half its loss, on a log scale. */
static bool is_affected(const struct finding *finding, double value) {
    return fabs(log(value / finding->measured)) <
           fabs(log(finding->expected / finding->measured)) / 2;
}

static void restore_batch(struct series *series, size_t batch, const struct finding *finding,
                          bool is_worst_mode) {
    static const enum aux_metric rates[] = {AUX_RECEIVED, AUX_H2D, AUX_D2H, AUX_ARITHMETIC};
    double factor = finding->expected / finding->measured;
    bool is_arithmetic = !strcmp(finding->unit, array_find_aux(AUX_ARITHMETIC)->units);
    for (size_t i = 0; is_worst_mode && i < COUNT_OF(rates); i++) {
        float rate = series_get_aux(series, rates[i], batch);
        if (is_arithmetic == (rates[i] == AUX_ARITHMETIC) && is_affected(finding, rate))
            series_set_aux(series, rates[i], batch, (float)(rate * factor));
    }
    if (is_arithmetic || (is_worst_mode && !is_affected(finding, series_get_median(series, batch))))
        return;
    for (size_t i = 0; i < series->sample_count; i++)
        series->values[batch * series->sample_count + i] *=
            (float)(is_worst_mode ? factor : fmin(factor, OTHER_MODE_FACTOR_MAX));
}

/* `is_subject` is true for each GPU that the finding applies to. */
static void restore_rates(struct survey *baseline, const struct finding *finding,
                          const bool *is_subject) {
    for (const char *names = finding->modes; *names; names += *names == ',') {
        char *name = string_format("%.*s", (int)strcspn(names, ","), names);
        struct series *series = survey_find_series(baseline, name);
        const struct mode *mode = mode_find(name);
        bool is_worst_mode = names == finding->modes;
        bool is_restored =
            series &&
            (is_worst_mode || (mode && mode->path == PATH_HOST_LINK && mode->flags & MODE_LIMITED));
        for (size_t batch = 0; is_restored && batch < series->batch_count; batch++) {
            struct measurement_key key =
                series_get_key(series, series_get_batch_measurement(series, batch));
            if (is_subject[key.subject.gpu_index] &&
                (isnan(finding->size) || (float)series->sizes[key.size] == finding->size))
                restore_batch(series, batch, finding, is_worst_mode);
        }
        names += strlen(name);
        free(name);
    }
}

/* The finding counts the pairs that have `link`, and names the partner only if there is one. */
static void restore_pair_links(struct survey *baseline, const struct finding *finding,
                               size_t gpu_index, enum link link) {
    for (size_t i = 0; i < baseline->series_count; i++) {
        struct series *series = baseline->series[i];
        size_t count = series_count_gpu_measurements(series);
        double remaining = (finding->expected - finding->measured) * (double)series->size_count;
        for (size_t m = gpu_index * count;
             series->target_kind == TARGET_PEER && m < (gpu_index + 1) * count; m++) {
            int32_t partner = series_get_partner(series, series_get_key(series, m).subject);
            enum link current = series_get_link(series, m);
            if (partner >= 0 &&
                (current == LINK_NONE || (current == LINK_PCIE && link == LINK_NVLINK)) &&
                (!*finding->peer || !strcmp(finding->peer, baseline->gpus[partner].uuid)) &&
                remaining-- > 0)
                series_set_aux(series, AUX_LINK, m, link);
        }
    }
}

static void restore_counts(struct survey *baseline, const struct finding *finding,
                           size_t gpu_index) {
    struct gpu_record *gpu = &baseline->gpus[gpu_index];
    double remaining = finding->expected - finding->measured;
    for (int i = 0; !strcmp(finding->unit, "links") && i < gpu->nvlinks.count; i++)
        if (!gpu->nvlinks.links[i].up && remaining-- > 0)
            gpu->nvlinks.links[i].up = 1;
    for (int i = 0; !strcmp(finding->unit, "Gbit/s") && i < gpu->network.nic_count; i++)
        if (gpu->network.nics[i].rate <= finding->measured)
            gpu->network.nics[i].rate = finding->expected;
    if (!strcmp(finding->unit, "NICs") && *finding->gpu && gpu->network.nic_count) {
        STRING_COPY(gpu->network.nics[0].name, finding->nic);
        *gpu->network.ports_down = '\0';
    }
    if (strstr(finding->unit, "pairs"))
        restore_pair_links(baseline, finding, gpu_index,
                           strstr(finding->unit, "NVLink") ? LINK_NVLINK : LINK_PCIE);
}

/* The GPU is assumed to be of the same model as the others of its node, and in a further slot. */
static void restore_missing_gpu(struct survey *baseline, size_t gpu_index,
                                const struct finding *finding) {
    struct gpu_record *gpu = &baseline->gpus[gpu_index];
    for (const struct gpu_record *other = baseline->gpus; other < gpu; other++)
        if (*other->uuid && !strcmp(other->node, finding->node)) {
            int32_t slot = other->slot >= gpu->slot ? other->slot + 1 : gpu->slot;
            *gpu = *other;
            gpu->slot = slot;
        }
    STRING_COPY(gpu->node, finding->node);
    STRING_COPY(gpu->uuid, finding->gpu);
    STRING_COPY(gpu->pci, finding->pci);
    STRING_COPY(gpu->serial, finding->serial);
    gpu->index =
        finding->index >= 0 && finding->index < READ_TARGETS_MAX ? (int32_t)finding->index : -1;
}

static struct survey *reconstruct_baseline(struct survey *survey, const finding_vector *failures) {
    size_t missing_count = 0, next_index = survey->gpu_count;
    VECTOR_FOR_EACH (finding, failures)
        missing_count += !strcmp(finding->cause, "missing");
    survey_summarize(survey);
    struct survey *baseline = subset_copy_survey(
        survey, (struct subset_options){.is_summary = true, .extra_gpu_count = missing_count});
    survey_summarize(baseline);
    bool *is_subject = alloc_zeroed(baseline->gpu_count, sizeof *is_subject);
    VECTOR_FOR_EACH (finding, failures) {
        for (size_t i = 0; i < survey->gpu_count; i++) {
            is_subject[i] = (!*finding->node || !strcmp(finding->node, survey->gpus[i].node)) &&
                            (!*finding->gpu || !strcmp(finding->gpu, survey->gpus[i].uuid));
            if (is_subject[i])
                restore_counts(baseline, finding, i);
        }
        if (!strcmp(finding->cause, "missing"))
            restore_missing_gpu(baseline, next_index++, finding);
        else if (finding->measured > 0 && finding->expected > finding->measured &&
                 finding->expected < 1e6)
            restore_rates(baseline, finding, is_subject);
    }
    free(is_subject);
    /* It is undated, so that any real baseline replaces it in a merge. */
    survey_set_attribute(baseline, "created", "");
    for (size_t i = 0; i < baseline->gpu_count; i++)
        *baseline->gpus[i].created = '\0';
    for (size_t i = 0; i < baseline->series_count; i++)
        baseline->series[i]->is_summarized = false;
    survey_index_nodes(baseline);
    baseline->complete = true;
    baseline->source_node_count = baseline->node_count;
    return baseline;
}

bool file_migrate_findings(const struct survey_reader *reader, struct error *err) {
    struct survey *survey = reader->survey;
    if (survey->baseline || !*survey_get_attribute(survey, "baseline") ||
        !h5_group_has(reader->group, "findings"))
        return true;
    struct h5_group group;
    finding_vector failures = {};
    bool is_read =
        h5_group_open(&group, reader->group, "findings", err) &&
        read_failures(&group, &failures, err) &&
        h5_group_reserve(&group, "finding", (double)(failures.count * sizeof *survey->gpus), err);
    h5_group_close(&group);
    if (is_read && failures.count)
        survey->baseline = reconstruct_baseline(survey, &failures);
    VECTOR_FOR_EACH (finding, &failures)
        finding_free(finding);
    VECTOR_FREE(&failures);
    return is_read;
}
