/* Mailboxes, heartbeats and stopping, on top of a transport. */
#include "mpi/messages.h"

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/vector.h"
#include "mpi/transport.h"

enum { TAG_HEARTBEAT = CHANNEL_COUNT, TAG_SAMPLING, TAG_STOP };

/* The heartbeat timeout after a stop, in seconds: ranks exit soon after their neighbours. */
constexpr double STOPPING_TIMEOUT = 3.0;

struct message {
    struct message *next;
    struct transfer transfer;
};

struct remote_rank {
    struct message *inbox[CHANNEL_COUNT];
    double last_seen;
    bool is_unresponsive;
};

/* Signal handlers and MPI_COMM_WORLD are per process, so this state is global. */
static volatile sig_atomic_t caught_signal;
static struct {
    const struct transport *transport;
    double timeout, poll_interval;
    struct remote_rank *remote_ranks; /* by rank */
    VECTOR(int) neighbours;
    struct message *outbox;
    struct stopwatch stopwatch;
    double last_heartbeat, last_activity, stopped_at;
    int stop_cause;
    bool is_sampling;
    atomic_uint *progress_counter;
    void (*idle_task)(void *);
    void *idle_context;
} state;

static void catch_signal(int signal_number) {
    caught_signal = signal_number;
}

void messages_open(const struct transport *transport, int rank_count, double timeout) {
    state.transport = transport;
    state.timeout = timeout;
    state.poll_interval = 2e-3;
    state.remote_ranks = alloc_zeroed((size_t)rank_count, sizeof *state.remote_ranks);
    state.stopwatch = stopwatch_start();
    const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGXCPU};
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART}, previous;
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++)
        /* SIGHUP stays ignored under nohup. */
        if (sigaction(stop_signals[i], nullptr, &previous) == 0 &&
            (stop_signals[i] != SIGHUP || previous.sa_handler != SIG_IGN))
            sigaction(stop_signals[i], &action, nullptr);
}

void messages_add_neighbour(int rank) {
    VECTOR_PUSH(&state.neighbours, rank);
    state.remote_ranks[rank].last_seen = state.stopwatch.elapsed + state.transport->startup_seconds;
}

static void send_tagged_packet(int rank, int tag, const struct packet *packet) {
    struct message *message = alloc_zeroed(1, sizeof *message);
    message->transfer = (struct transfer){.rank = rank, .tag = tag};
    packet_append(&message->transfer.packet, packet->bytes, packet->size);
    state.transport->start_send(&message->transfer);
    message->next = state.outbox;
    state.outbox = message;
}

static void notify_neighbours(int tag) {
    for (size_t i = 0; i < state.neighbours.count; i++)
        send_tagged_packet(state.neighbours.items[i], tag, &(struct packet){});
}

void messages_send(int rank, enum channel channel, const struct packet *packet) {
    state.last_activity = state.stopwatch.elapsed;
    send_tagged_packet(rank, (int)channel, packet);
}

static bool is_complete(struct message *message) {
    return state.transport->is_complete(&message->transfer);
}

static struct packet unlink_message(struct message **link) {
    struct message *message = *link;
    struct packet packet = message->transfer.packet;
    *link = message->next;
    free(message);
    return packet;
}

static void free_completed_sends(void) {
    for (struct message **link = &state.outbox; *link;)
        if (is_complete(*link))
            free(unlink_message(link).bytes);
        else
            link = &(*link)->next;
}

static void begin_stopping(int cause) {
    if (state.stop_cause)
        return;
    state.stop_cause = cause;
    state.stopped_at = state.stopwatch.elapsed;
    notify_neighbours(TAG_STOP);
}

static bool receive_next_message(void) {
    struct message *message = alloc_zeroed(1, sizeof *message);
    if (!state.transport->start_receive(&message->transfer)) {
        free(message);
        return false;
    }
    int tag = message->transfer.tag;
    struct remote_rank *remote_rank = &state.remote_ranks[message->transfer.rank];
    remote_rank->last_seen = tag == TAG_DISCONNECTED ? -INFINITY : state.stopwatch.elapsed;
    if (tag == TAG_SAMPLING)
        state.last_activity = state.stopwatch.elapsed;
    if (tag == TAG_STOP)
        begin_stopping(STOP_CAUSE_OTHER_RANK);
    if (tag == TAG_DISCONNECTED || tag >= CHANNEL_COUNT) {
        free(message);
        return true;
    }
    struct message **last = &remote_rank->inbox[tag];
    while (*last)
        last = &(*last)->next;
    *last = message;
    return true;
}

static void exchange_messages(void) {
    double now = stopwatch_read(&state.stopwatch);
    if (state.progress_counter)
        ++*state.progress_counter;
    if (caught_signal)
        begin_stopping(caught_signal);
    if (!state.neighbours.count)
        return;
    if (now - state.last_heartbeat > fmin(state.timeout / 8, 0.5)) {
        notify_neighbours(state.is_sampling ? TAG_SAMPLING : TAG_HEARTBEAT);
        state.last_heartbeat = now;
        state.is_sampling = false;
    }
    /* An empty probe drives MPI progress, so a second probe may find a message. */
    for (int empty_probe_count = 0; empty_probe_count < 2;)
        empty_probe_count += !receive_next_message();
    free_completed_sends();
}

void messages_poll(void) {
    exchange_messages();
    if (state.idle_task && !state.stop_cause)
        state.idle_task(state.idle_context);
}

static bool check_timeout(struct remote_rank *remote_rank, double grace_seconds) {
    double now = state.stopwatch.elapsed, heartbeat_age = now - remote_rank->last_seen;
    remote_rank->is_unresponsive |= heartbeat_age > state.timeout ||
                                    (state.stop_cause && heartbeat_age > STOPPING_TIMEOUT) ||
                                    (state.stop_cause && now - state.stopped_at > grace_seconds);
    return remote_rank->is_unresponsive;
}

bool messages_receive(int rank, enum channel channel, double grace_seconds, struct packet *packet) {
    struct remote_rank *remote_rank = &state.remote_ranks[rank];
    struct message **first = &remote_rank->inbox[channel];
    for (double start = clock_get_monotonic(); !remote_rank->is_unresponsive;) {
        messages_poll();
        if (state.stop_cause && channel == CHANNEL_WORK)
            break;
        if (*first && is_complete(*first)) {
            *packet = unlink_message(first);
            return true;
        }
        if ((state.stop_cause && channel == CHANNEL_REPORT) ||
            check_timeout(remote_rank, grace_seconds))
            break;
        clock_sleep(fmin(state.poll_interval, 30e-6 + (clock_get_monotonic() - start) / 16));
    }
    if (rank == 0 && remote_rank->is_unresponsive)
        begin_stopping(STOP_CAUSE_ROOT_LOST);
    return false;
}

bool messages_is_unresponsive(int rank) {
    return state.remote_ranks[rank].is_unresponsive;
}

int messages_find_late_neighbour(double seconds) {
    for (size_t i = 0; i < state.neighbours.count; i++)
        if (state.stopwatch.elapsed - state.remote_ranks[state.neighbours.items[i]].last_seen >
            seconds)
            return state.neighbours.items[i];
    return -1;
}

int messages_get_stop_cause(void) {
    return state.stop_cause;
}

void messages_set_idle_task(void (*task)(void *), void *context) {
    state.idle_task = task;
    state.idle_context = context;
}

struct task_call {
    void (*task)(void *);
    void *context;
};

static void *run_task_call(void *task_call) {
    ((struct task_call *)task_call)->task(((struct task_call *)task_call)->context);
    return nullptr;
}

void messages_run_blocking_task(void (*task)(void *), void *context) {
    struct task_call task_call = {task, context};
    pthread_t thread;
    if (!state.neighbours.count ||
        pthread_create(&thread, nullptr, run_task_call, &task_call) != 0) {
        task(context);
        return;
    }
    for (double start = clock_get_monotonic(); pthread_tryjoin_np(thread, nullptr) != 0;
         exchange_messages())
        clock_sleep(fmin(0.02, 200e-6 + (clock_get_monotonic() - start) / 16));
}

void messages_set_progress_counter(atomic_uint *progress_counter) {
    state.progress_counter = progress_counter;
}

void messages_set_poll_interval(double seconds) {
    state.poll_interval = seconds;
}

void messages_mark_sampling(void) {
    state.is_sampling = true;
    state.last_activity = state.stopwatch.elapsed;
}

double messages_get_idle_seconds(void) {
    return state.stopwatch.elapsed - state.last_activity;
}

void messages_close(void) {
    for (double start = clock_get_monotonic(); state.outbox && clock_get_monotonic() - start < 0.05;
         free_completed_sends())
        clock_sleep(100e-6);
}
