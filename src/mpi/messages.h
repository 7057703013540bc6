/* Non-blocking messages between ranks. MPI does not report a dead rank, and a collective that
 * includes one never returns. Neighbours therefore exchange heartbeats, and every receive polls
 * with a timeout. */
#pragma once

#include <stdatomic.h>

#include "mpi/packet.h"

/* After a stop, ranks are at different steps, so the order of messages no longer identifies their
 * type. Only channels that carry a single message type deliver from then on. */
enum channel {
    CHANNEL_WORK,    /* delivers nothing after a stop */
    CHANNEL_REPORT,  /* after a stop, delivers messages that have already arrived */
    CHANNEL_CLOSING, /* after a stop, still waits for messages */
    CHANNEL_COUNT
};

struct transport;

/* Initialises messaging for ranks 0 to `rank_count` - 1, and installs handlers for the signals that
 * end a job. A neighbour without a heartbeat for `timeout` seconds is unresponsive. */
void messages_open(const struct transport *transport, int rank_count, double timeout);
/* Waits up to 50 ms for pending sends to complete. */
void messages_close(void);

/* Starts the heartbeats with `rank`, which must make the matching call. */
void messages_add_neighbour(int rank);

/* Queues a copy of `packet` for `rank`. */
void messages_send(int rank, enum channel channel, const struct packet *packet);

/* Receives into the empty `packet`, which the caller frees. Returns false, with `packet` unchanged,
 * if `rank` is unresponsive or the survey is stopping. On CHANNEL_CLOSING, a rank that has not
 * replied `grace_seconds` after a stop becomes unresponsive. */
bool messages_receive(int rank, enum channel channel, double grace_seconds, struct packet *packet);

/* Whether `rank` has timed out. This state is permanent. */
bool messages_is_unresponsive(int rank);

/* Returns a neighbour whose last heartbeat is more than `seconds` old, or -1. */
int messages_find_late_neighbour(double seconds);

enum { STOP_CAUSE_OTHER_RANK = -1, STOP_CAUSE_ROOT_LOST = -2 };

/* Returns the number of the signal that stopped this rank, a STOP_CAUSE_ value, or 0 while the
 * survey is running. */
int messages_get_stop_cause(void);

/* Exchanges messages and heartbeats, then runs the idle task. Call it in every wait loop. */
void messages_poll(void);
/* Sets the function that messages_poll calls with `context`; nullptr removes it. */
void messages_set_idle_task(void (*task)(void *), void *context);

/* Runs `task(context)` in a thread and sends heartbeats until it returns. It must not call MPI. */
void messages_run_blocking_task(void (*task)(void *), void *context);

/* Makes every poll increment `*counter`, so that a worker can detect a suspended rank. */
void messages_set_progress_counter(atomic_uint *counter);

/* Sets the maximum sleep between two polls, which bounds the latency of a receive. */
void messages_set_poll_interval(double seconds);

/* Reports in the next heartbeat that this rank's worker is taking samples. */
void messages_mark_sampling(void);
/* Returns the seconds since a neighbour reported sampling or this rank sent a message. */
double messages_get_idle_seconds(void);
