/* Copies measurements into a series whose axes are the union of theirs. */
#include "history/assemble.h"

#include <math.h>
#include <string.h>

#include "base/mask.h"
#include "file/read_limits.h"
#include "model/arrays.h"
#include "model/soak.h"

double history_estimate_bytes(const struct series *shape) {
    double copy_count = 1 + !!shape->event_time + !!shape->host_time;
    return (double)series_count_measurements(shape) *
           (BYTES_PER_MEASUREMENT + copy_count * (double)shape->sample_count * sizeof(float));
}

/* The index for copying from an input's series, built on first use. */
struct reader {
    struct array_list arrays;
    size_t *next_batches; /* [batch]: the next batch of the same measurement, or 0 */
};

static struct reader *make_reader(const struct series *series) {
    struct reader *reader = alloc_zeroed(1, sizeof *reader);
    struct series without_runs = *series;
    without_runs.run = nullptr;
    reader->arrays = arrays_list_measured(&without_runs);
    reader->next_batches = alloc_zeroed(series->batch_count, sizeof(size_t));
    for (size_t batch = series->batch_count; batch-- > series_count_measurements(series);) {
        size_t *first = &reader->next_batches[series_get_batch_measurement(series, batch)];
        reader->next_batches[batch] = *first;
        *first = batch;
    }
    return reader;
}

/* Extends the axes of `shape` to hold a placement. Its `sizes` have room for one more. */
static void extend_shape(struct series *shape, const struct placement *placement,
                         const struct reader *reader) {
    const struct series *series = placement->series;
    struct measurement_key key = series_get_key(series, placement->measurement);
    size_t position = series_find_size(shape, series->sizes[key.size]);
    if (position == shape->size_count || shape->sizes[position] != series->sizes[key.size]) {
        memmove(shape->sizes + position + 1, shape->sizes + position,
                (shape->size_count++ - position) * sizeof *shape->sizes);
        shape->sizes[position] = series->sizes[key.size];
    }
    if (!series->target_kind && shape->phases[0] != series->phases[key.phase]) {
        shape->phase_count = PHASE_COUNT;
        memcpy(shape->phases, (enum phase[]){PHASE_SOLO, PHASE_TOGETHER}, sizeof shape->phases);
    }
    if (placement->target_index >= shape->target_count)
        shape->target_count = placement->target_index + 1;
    shape->event_time = series->event_time ? series->event_time : shape->event_time;
    shape->host_time = series->host_time ? series->host_time : shape->host_time;
    size_t batch = placement->measurement;
    do
        for (size_t count = series->sample_count; count > shape->sample_count; count--)
            if (!isnan(series->values[batch * series->sample_count + count - 1]))
                shape->sample_count = count;
    while ((batch = reader->next_batches[batch]));
}

static void copy_later_batches(struct series *output, size_t index,
                               const struct placement *placement, const struct reader *reader,
                               size_t max_soak_batches) {
    const struct series *series = placement->series;
    size_t batch = reader->next_batches[placement->measurement];
    struct index_span timeline = {};
    if (batch && series->sustained)
        timeline = soak_get_batches(
            series, series_get_key(series, placement->measurement).subject.gpu_index);
    for (size_t i = 0; timeline.count > max_soak_batches && i < max_soak_batches; i++) {
        size_t first = i * timeline.count / max_soak_batches,
               end = (i + 1) * timeline.count / max_soak_batches;
        struct soak_batch joined = soak_aggregate_batches(
            series, (struct index_span){timeline.items + first, end - first});
        soak_store(output, series_add_batch(output, index), &joined);
    }
    for (; batch && timeline.count <= max_soak_batches; batch = reader->next_batches[batch])
        arrays_copy_batch(&reader->arrays, output, series_add_batch(output, index), series, batch);
}

static void copy_measurement(struct survey *survey, struct series *output,
                             const struct placement *placement, const struct reader *reader,
                             size_t job_gpu_count) {
    const struct series *series = placement->series;
    struct measurement_key key = series_get_key(series, placement->measurement);
    struct subject subject = {placement->gpu_index, placement->target_index};
    size_t phase =
        output->target_kind ? 0 : (size_t)series_find_phase(output, series->phases[key.phase]);
    size_t index =
        series_get_index(output, subject, phase, series_find_size(output, series->sizes[key.size]));
    if (output->status[index] != STATUS_ABSENT)
        return;
    arrays_copy_batch(&reader->arrays, output, index, series, placement->measurement);
    if (output->reason[index])
        output->reason[index] = survey_add_reason(
            survey, placement->source->survey->reasons.strings[output->reason[index]]);
    if (placement->run != survey->gpus[placement->gpu_index].run)
        array_set_value(array_find("run"), output, index, placement->run);
    if (placement->reference_partner >= 0)
        array_set_value(array_find_aux(AUX_REFERENCE_PARTNER), output, index,
                        placement->reference_partner);
    if (placement->target_id >= 0)
        *series_get_target(output, subject) = placement->target_id;
    copy_later_batches(output, index, placement, reader, soak_get_max_batches(job_gpu_count));
}

bool history_assemble_series(struct survey *survey, const placement_vector *placements,
                             size_t job_gpu_count, double *budget, struct error *err) {
    if (!placements->count)
        return true;
    const struct source *first_source = placements->items->source, *last_source = first_source;
    const struct series *first = placements->items->series;
    struct mask numa_nodes = {};
    VECTOR_FOR_EACH (placement, placements) {
        first_source = placement->source < first_source ? placement->source : first_source;
        last_source = placement->source > last_source ? placement->source : last_source;
        mask_add(&numa_nodes, first->target_kind == TARGET_NUMA_NODE ? placement->target_id : -1);
    }
    size_t source_count = (size_t)(last_source - first_source) + 1;
    struct reader **readers = alloc_zeroed(source_count, sizeof(struct reader *));
    uint64_t sizes[READ_SIZES_MAX + 1];
    struct series shape = {
        .latency = first->latency,
        .sustained = first->sustained,
        .target_kind = first->target_kind,
        .gpu_count = survey->gpu_count,
        .phase_count = 1,
        .sample_count = 1,
        .sizes = sizes,
        .phases = {first->phases[series_get_key(first, placements->items->measurement).phase]}};
    STRING_COPY(shape.name, first->name);
    VECTOR_FOR_EACH (placement, placements) {
        struct reader **reader = &readers[placement->source - first_source];
        *reader = *reader ? *reader : make_reader(placement->series);
        if (first->target_kind == TARGET_NUMA_NODE)
            placement->target_index =
                placement->target_id < 0
                    ? 0
                    : (size_t)mask_count_below(&numa_nodes, placement->target_id);
        if (shape.size_count <= READ_SIZES_MAX)
            extend_shape(&shape, placement, *reader);
    }
    *budget -= history_estimate_bytes(&shape);
    bool is_valid =
        (shape.size_count <= READ_SIZES_MAX ||
         error_set(err, "%s would have more than the limit of %zu sizes", shape.name,
                   READ_SIZES_MAX)) &&
        ((*budget >= 0 && shape.target_count <= READ_TARGETS_MAX) ||
         error_set(
             err,
             "the files differ too much in modes, sizes and samples: with %s the result would "
             "be mostly padding, past four times the inputs plus 1 GB; merge only similar surveys",
             shape.name));
    if (is_valid) {
        struct series *output = survey_add_series(survey, &shape);
        memset(output->status, STATUS_ABSENT, series_count_measurements(output));
        VECTOR_FOR_EACH (placement, placements)
            copy_measurement(survey, output, placement, readers[placement->source - first_source],
                             job_gpu_count);
    }
    for (size_t i = 0; i < source_count; i++) {
        free(readers[i] ? readers[i]->next_batches : nullptr);
        free(readers[i]);
    }
    free(readers);
    return is_valid;
}
