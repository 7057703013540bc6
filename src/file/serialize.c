/* Structs are sent as raw bytes. Their pointers then only show which arrays follow. */
#include "file/serialize.h"

#include <string.h>

#include "file/layout.h"

/* The same code sends and receives, so the two cannot disagree on the order of the fields. */
struct channel {
    FILE *stream;
    bool is_sending;
    bool has_failed; /* every later transfer is then skipped */
};

static void transfer_bytes(struct channel *channel, void *data, size_t size) {
    if (!channel->has_failed && size && data)
        channel->has_failed = (channel->is_sending ? fwrite(data, 1, size, channel->stream)
                                                   : fread(data, 1, size, channel->stream)) != size;
}

/* Returns the count that was sent; 0 after a failure. */
static size_t transfer_count(struct channel *channel, size_t count) {
    transfer_bytes(channel, &count, sizeof count);
    return channel->has_failed ? 0 : count;
}

/* The caller frees the string, which is empty after a failure. */
static char *receive_string(struct channel *channel) {
    size_t length = transfer_count(channel, 0);
    char *string = alloc_zeroed(length + 1, 1);
    transfer_bytes(channel, string, length);
    return string;
}

static void transfer_string(struct channel *channel, char **string) {
    if (channel->is_sending)
        transfer_bytes(channel, *string, transfer_count(channel, strlen(*string)));
    else
        *string = receive_string(channel);
}

/* Transfers the raw items of a vector, which is empty in the receiver. */
#define TRANSFER_VECTOR(channel, vector)                                                           \
    do {                                                                                           \
        size_t item_count = transfer_count(channel, (vector)->count);                              \
        if (!(channel)->is_sending) {                                                              \
            (vector)->items = alloc_zeroed(item_count, sizeof *(vector)->items);                   \
            (vector)->count = (vector)->capacity = item_count;                                     \
        }                                                                                          \
        transfer_bytes(channel, (vector)->items, item_count * sizeof *(vector)->items);            \
    } while (0)

static void transfer_table(struct channel *channel, struct string_table *table) {
    size_t count = transfer_count(channel, table->count);
    if (channel->is_sending) {
        for (size_t i = 0; i < table->count; i++)
            transfer_string(channel, &table->strings[i]);
        return;
    }
    *table = (struct string_table){};
    for (size_t i = 0; i < count; i++) {
        string_table_add_owned(table, receive_string(channel));
    }
}

static void transfer_series(struct channel *channel, struct survey *survey, size_t index) {
    struct series header = channel->is_sending ? *survey->series[index] : (struct series){};
    transfer_bytes(channel, &header, sizeof header);
    if (channel->has_failed)
        return;
    if (!channel->is_sending) {
        header.sizes = alloc_zeroed(header.size_count, sizeof *header.sizes);
        struct series *added = survey_add_series(survey, &header);
        free(header.sizes);
        while (added->batch_count < header.batch_count)
            series_add_batch(added, 0);
    }
    struct series *series = survey->series[index];
    transfer_bytes(channel, series->sizes, series->size_count * sizeof *series->sizes);
    transfer_bytes(channel, series->later_measurements,
                   (series->batch_count - series_count_measurements(series)) * sizeof(size_t));
    FOR_EACH_ARRAY (array)
        if (!(array->flags & ARRAY_DERIVED) && array_get_data(array, &header))
            transfer_bytes(channel, array_allocate(array, series),
                           array_get_length(array, series) * array_get_entry_bytes(array, series));
}

static void transfer_run_log(struct channel *channel, struct survey *survey) {
    if (!transfer_count(channel, survey->run_log != nullptr))
        return;
    if (!survey->run_log)
        survey->run_log = alloc_zeroed(1, sizeof *survey->run_log);
    struct run_log *log = survey->run_log;
    transfer_table(channel, &log->devices);
    transfer_table(channel, &log->columns);
    TRANSFER_VECTOR(channel, &log->entries);
    size_t count = log->entries.count * log->columns.count;
    if (!channel->is_sending)
        log->medians = alloc_nans(count);
    transfer_bytes(channel, log->medians, count * sizeof *log->medians);
}

/* Returns the survey, which the receiver creates; nullptr if the sender has none. */
static struct survey *transfer_survey(struct channel *channel, struct survey *survey) {
    if (!transfer_count(channel, survey != nullptr))
        return survey;
    struct survey header = survey ? *survey : (struct survey){};
    transfer_bytes(channel, &header, sizeof header);
    if (channel->has_failed)
        return survey;
    if (!survey) {
        survey = survey_new(header.gpu_count);
        survey->file_time = header.file_time;
        survey->complete = header.complete;
        survey->simulated = header.simulated;
        survey->shared_gpus = header.shared_gpus;
        survey->source_node_count = header.source_node_count;
        string_table_free(&survey->reasons);
    }
    transfer_bytes(channel, survey->gpus, survey->gpu_count * sizeof *survey->gpus);
    TRANSFER_VECTOR(channel, &survey->attributes);
    VECTOR_FOR_EACH (attribute, &survey->attributes) {
        transfer_string(channel, &attribute->name);
        transfer_string(channel, &attribute->value);
    }
    transfer_table(channel, &survey->reasons);
    transfer_table(channel, &survey->rules);
    TRANSFER_VECTOR(channel, &survey->rule_scopes);
    VECTOR_FOR_EACH (scope, &survey->rule_scopes)
        transfer_table(channel, &scope->nodes);
    TRANSFER_VECTOR(channel, &survey->runs);
    VECTOR_FOR_EACH (run, &survey->runs)
        for (size_t i = 0; i < RUN_ATTRIBUTE_COUNT; i++)
            transfer_string(channel, &run->attributes[i]);
    transfer_run_log(channel, survey);
    for (size_t i = 0; i < header.series_count; i++)
        transfer_series(channel, survey, i);
    for (size_t i = 0; i < COUNT_OF(nested_surveys); i++) {
        struct survey **nested = layout_get_nested(survey, &nested_surveys[i]);
        *nested = transfer_survey(channel, *nested);
    }
    if (!channel->is_sending && !channel->has_failed)
        survey_index_nodes(survey);
    return survey;
}

bool survey_send(FILE *stream, struct survey *survey) {
    struct channel channel = {.stream = stream, .is_sending = true};
    transfer_survey(&channel, survey);
    return !channel.has_failed && fflush(stream) == 0;
}

struct survey *survey_receive(FILE *stream) {
    struct channel channel = {.stream = stream};
    struct survey *survey = transfer_survey(&channel, nullptr);
    if (channel.has_failed)
        survey_free(survey);
    return channel.has_failed ? nullptr : survey;
}
