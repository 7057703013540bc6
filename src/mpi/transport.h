/* The transport below messages.h: MPI, or Unix sockets when there is no launcher. No call blocks.
 * Messages from one rank arrive in the order in which they were sent. */
#pragma once

#include "mpi/packet.h"

/* A message in flight. Its address must not change until it is complete. */
struct transfer {
    int rank, tag; /* `rank` is the destination or the source */
    struct packet packet;
    alignas(void *) unsigned char request[sizeof(void *)]; /* MPI only: an MPI_Request */
    size_t end_offset; /* sockets only: the stream offset after its last byte */
};

/* The tag of an empty message that reports the exit of a rank's process. Sockets only. */
constexpr int TAG_DISCONNECTED = -1;

struct transport {
    void (*start_send)(struct transfer *transfer);
    /* Starts to receive from any rank. Returns false if no message is pending. */
    bool (*start_receive)(struct transfer *transfer);
    bool (*is_complete)(struct transfer *transfer);
    /* Added to the timeout of a new neighbour's first heartbeat. */
    double startup_seconds;
};

extern const struct transport socket_transport;

/* Routes the messages to and from `rank` through the stream socket `socket`, and owns it. */
void socket_transport_connect(int rank, int socket);
