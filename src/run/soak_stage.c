/* Each step reports every GPU's log entries, starting with the last one sent, which may have been
 * extended. They are attached to a measurement whose status is STATUS_UNMEASURED while the soak
 * runs. */
#include "run/soak_stage.h"

#include <math.h>
#include <stdlib.h>

#include "base/vector.h"

/* ---- On a rank ---- */

static void report_log(struct rank *rank, struct packet *report) {
    const struct soak_log *log = &rank->supervisor.mailbox->log;
    unsigned count = log->count,
             first = rank->reported_batch_count - (rank->reported_batch_count > 0);
    report_append_attachment(report, log->batches + first, (count - first) * sizeof *log->batches);
    rank->reported_batch_count = count;
}

static void append_soak_time(char *reason, size_t capacity, const struct soak_log *log) {
    const float *last = log->batches[log->count - 1].aux_metrics;
    char *message =
        string_format("%s; that was %s into the soak", reason,
                      soak_format_duration(last[AUX_ELAPSED] + last[AUX_LENGTH]).string);
    string_copy_sanitized(reason, capacity, message);
    free(message);
}

static void finish_soak(struct supervisor *supervisor) {
    struct mailbox *mailbox = supervisor->mailbox;
    supervisor_run_command(supervisor, WORKER_FINISH);
    if (!mailbox->log.count || messages_get_stop_cause())
        return;
    if (mailbox->result.summary.status != STATUS_OK)
        append_soak_time(mailbox->result.reason.message, sizeof mailbox->result.reason.message,
                         &mailbox->log);
    if (mailbox->record.status != STATUS_OK)
        append_soak_time(mailbox->record.reason, sizeof mailbox->record.reason, &mailbox->log);
}

void soak_stage_run_step(struct rank *rank, const struct step *step, struct packet *report) {
    struct supervisor *supervisor = &rank->supervisor;
    struct mailbox *mailbox = supervisor->mailbox;
    mailbox->params.contender_count = mailbox->assignment.contender_count;
    if (!mailbox->schedule.batches) {
        mailbox->schedule = step->schedule;
        supervisor_run_command(supervisor, WORKER_PREPARE);
    }
    bool running = supervisor_run_command(supervisor, WORKER_SOAK) && !mailbox->log.has_ended;
    if (!running)
        finish_soak(supervisor);
    report_log(rank, report);
    /* The worker owns the mailbox's result until it has finished. */
    struct measurement_result *unfinished = alloc_zeroed(1, sizeof *unfinished);
    measurement_abort_result(unfinished, STATUS_UNMEASURED, "");
    report_append_measurement(report, mailbox->record.slot, -1,
                              running || messages_get_stop_cause() ? unfinished : &mailbox->result);
    free(unfinished);
}

/* ---- On rank 0 ---- */

/* The indices of a GPU's batches in the series. */
typedef VECTOR(size_t) batch_index_vector;

struct stage {
    struct collector *collector;
    struct series *series;
    bool *running;            /* [gpu] */
    batch_index_vector *logs; /* [gpu] */
    double seconds;
    float requested_seconds;
};

static void store_batches(struct stage *stage, size_t gpu_index, struct attachment attachment) {
    batch_index_vector *log = &stage->logs[gpu_index];
    struct soak_batch batch;
    for (size_t i = 0; i < attachment.size / sizeof batch; i++) {
        memcpy(&batch, (const char *)attachment.bytes + i * sizeof batch, sizeof batch);
        if (i || !log->count)
            VECTOR_PUSH(log, series_add_batch(stage->series, gpu_index));
        soak_store(stage->series, log->items[log->count - 1], &batch);
        stage->seconds =
            fmax(stage->seconds, batch.aux_metrics[AUX_ELAPSED] + batch.aux_metrics[AUX_LENGTH]);
    }
}

/* A GPU has one soak measurement, whose index equals `gpu_index`. */
static void store_gpu_log(void *context, size_t gpu_index, struct attachment attachment) {
    struct stage *stage = context;
    const struct measurement_result *result = stage->collector->scratch;
    enum status status = result->summary.status;
    const char *reason = result->reason.message;
    store_batches(stage, gpu_index, attachment);
    stage->running[gpu_index] = status == STATUS_UNMEASURED && !*reason;
    if (stage->running[gpu_index]) {
        reason = "the soak had not ended; its batches so far are kept";
    } else if (status == STATUS_OK && !stage->logs[gpu_index].count) {
        status = STATUS_UNMEASURED;
        reason = "the worker got too little CPU time to time any pass";
    } else if (status == STATUS_OK) {
        struct soak_batch sum = soak_aggregate_batches(
            stage->series,
            (struct index_span){stage->logs[gpu_index].items, stage->logs[gpu_index].count});
        soak_store(stage->series, gpu_index, &sum);
    }
    /* A soak that faults in its warm-up has no batch that holds this. */
    series_set_aux(stage->series, AUX_REQUESTED_DURATION, gpu_index, stage->requested_seconds);
    stage->series->status[gpu_index] = (uint8_t)status;
    stage->series->reason[gpu_index] = survey_add_reason(stage->collector->survey, reason);
}

void soak_stage_run(struct step_dispatcher dispatcher, struct series *series, double seconds,
                    void (*on_progress)(void *coordinator, double seconds)) {
    const struct survey *survey = dispatcher.collector->survey;
    size_t gpu_count = survey->gpu_count;
    bool *is_selected = alloc_zeroed(gpu_count, sizeof *is_selected);
    struct stage stage = {dispatcher.collector,
                          series,
                          alloc_zeroed(gpu_count, sizeof *stage.running),
                          alloc_zeroed(gpu_count, sizeof *stage.logs),
                          0,
                          (float)seconds};
    struct step step = {.kind = STEP_SOAK,
                        .params = {.mode = (int32_t)(mode_find(series->name) - modes),
                                   .size = series->sizes[0],
                                   .partner = -1},
                        .schedule = soak_schedule_make(seconds, gpu_count)};
    for (size_t gpu_index = 0; gpu_index < gpu_count; gpu_index++)
        stage.running[gpu_index] =
            survey->gpus[gpu_index].rank >= 0 && survey->gpus[gpu_index].status == STATUS_OK;
    while (memchr(stage.running, true, gpu_count) && !messages_get_stop_cause()) {
        on_progress(dispatcher.context, stage.seconds);
        memcpy(is_selected, stage.running, gpu_count);
        memset(stage.running, false, gpu_count);
        dispatcher.run(dispatcher.context, step, is_selected, nullptr, 0,
                       (struct step_destination){.take = store_gpu_log, .context = &stage});
    }
    free(is_selected);
    free(stage.running);
    for (size_t gpu_index = 0; gpu_index < gpu_count; gpu_index++)
        free(stage.logs[gpu_index].items);
    free(stage.logs);
}
