/* The simulated CUDA streams and events. Queued work runs only when it is waited for, so a missing
 * synchronisation yields wrong data or no elapsed time. */
#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "sim.h"

static struct sim_stream {
    struct sim_job *first;
    uint64_t queued, done; /* counts of jobs */
    double time;           /* end time of the last completed job */
    struct sim_stream *next;
} legacy; /* heads the list of streams */

struct sim_event {
    bool timed;
    cudaStream_t stream; /* the stream of the last record, or nullptr */
    uint64_t number;     /* complete once the stream has run this many jobs */
    double time;
};

static cudaStream_t resolve_stream(cudaStream_t stream) {
    return stream ? stream : &legacy;
}

/* Only streams that do not wait for the legacy one are modelled. */
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    REQUIRE_CONTEXT();
    REQUIRE(flags == cudaStreamNonBlocking, cudaErrorNotSupported);
    *stream = alloc_zeroed(1, sizeof(struct sim_stream));
    (*stream)->next = legacy.next;
    legacy.next = *stream;
    return cudaSuccess;
}

cudaError_t sim_enqueue_job(cudaStream_t stream, struct sim_job job) {
    REQUIRE_CONTEXT();
    struct sim_job **last = &resolve_stream(stream)->first;
    while (*last)
        last = &(*last)->next;
    job.queued = sim.clock += 1e-6;
    *(*last = alloc_zeroed(1, sizeof job)) = job;
    resolve_stream(stream)->queued++;
    return cudaSuccess;
}

void sim_delay_stream(cudaStream_t stream, double seconds) {
    resolve_stream(stream)->time = sim.clock + seconds;
}

bool sim_has_queued_job(bool (*predicate)(const struct sim_job *queued, const struct sim_job *job),
                        const struct sim_job *job) {
    for (cudaStream_t stream = &legacy; stream; stream = stream->next)
        if (stream->first && (!predicate || predicate(stream->first, job)))
            return true;
    return false;
}

static void run_jobs_until(cudaStream_t stream, uint64_t number) {
    for (; stream->done < number; stream->done++) {
        struct sim_job *job = stream->first;
        stream->first = job->next;
        if (!sim.sticky_error)
            stream->time = job->run(job, fmax(stream->time, job->queued));
        free(job);
    }
}

static void drain_stream(cudaStream_t stream) {
    run_jobs_until(stream, stream->queued);
    sim.clock = fmax(sim.clock, stream->time);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    REQUIRE_CONTEXT();
    drain_stream(resolve_stream(stream));
    sim.clock += 2e-6;
    return sim_set_last_error(sim_take_sync_error());
}

cudaError_t cudaDeviceSynchronize(void) {
    for (cudaStream_t stream = legacy.next; stream; stream = stream->next)
        drain_stream(stream);
    return cudaStreamSynchronize(cudaStreamLegacy);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    REQUIRE_CONTEXT();
    *event = alloc_zeroed(1, sizeof(struct sim_event));
    (*event)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

static double run_record(const struct sim_job *job, double start) {
    return job->event->time = start;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    REQUIRE_CONTEXT();
    event->stream = resolve_stream(stream);
    event->number = event->stream->queued + 1;
    return sim_enqueue_job(stream, (struct sim_job){.run = run_record, .event = event});
}

static double run_wait(const struct sim_job *job, double start) {
    if (job->stream)
        run_jobs_until(job->stream, job->number);
    return fmax(start, job->event->time);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    REQUIRE_CONTEXT();
    REQUIRE(!flags, cudaErrorInvalidValue);
    struct sim_job job = {
        .run = run_wait, .event = event, .stream = event->stream, .number = event->number};
    return sim_enqueue_job(stream, job);
}

/* A query runs the queued jobs, since simulated time would not advance otherwise. */
cudaError_t cudaEventQuery(cudaEvent_t event) {
    REQUIRE_CONTEXT();
    if (event->stream)
        run_jobs_until(event->stream, event->number);
    return sim_set_last_error(sim.sticky_error);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t first, cudaEvent_t last) {
    REQUIRE_CONTEXT();
    REQUIRE(first->timed && last->timed && first->stream && last->stream,
            cudaErrorInvalidResourceHandle);
    REQUIRE(first->stream->done >= first->number && last->stream->done >= last->number,
            cudaErrorNotReady);
    *milliseconds = (float)(1e3 * (last->time - first->time));
    return cudaSuccess;
}
