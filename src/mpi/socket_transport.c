/* Messages between rank 0 and the ranks that it spawned, over one Unix socket each. */
#include <errno.h>
#include <stdint.h>
#include <sys/socket.h>

#include "base/vector.h"
#include "mpi/transport.h"

struct header {
    int64_t tag;
    uint64_t size;
};

struct connection {
    int socket;
    bool is_open; /* until TAG_DISCONNECTED has been delivered */
    struct packet incoming, outgoing;
    size_t queued_bytes, sent_bytes; /* totals of this connection */
};

static VECTOR(struct connection) connections; /* by rank */

void socket_transport_connect(int rank, int socket) {
    while (connections.count <= (size_t)rank)
        VECTOR_PUSH(&connections, (struct connection){});
    connections.items[rank] = (struct connection){.socket = socket, .is_open = true};
}

static size_t count_unread_bytes(const struct packet *packet) {
    return packet->size - packet->read_offset;
}

/* Bytes for a closed socket are dropped and count as sent. */
static void flush_outgoing(struct connection *connection) {
    struct packet *bytes = &connection->outgoing;
    if (!count_unread_bytes(bytes))
        return;
    ssize_t written = send(connection->socket, bytes->bytes + bytes->read_offset,
                           count_unread_bytes(bytes), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (written < 0)
        written = errno == EAGAIN ? 0 : (ssize_t)count_unread_bytes(bytes);
    bytes->read_offset += (size_t)written;
    connection->sent_bytes += (size_t)written;
    if (!count_unread_bytes(bytes))
        packet_free(bytes);
}

/* Returns false once the remote rank has closed the socket. */
static bool fill_incoming(struct connection *connection) {
    char bytes[65536];
    ssize_t count = 0;
    while ((count = recv(connection->socket, bytes, sizeof bytes, MSG_DONTWAIT)) > 0)
        packet_append(&connection->incoming, bytes, (size_t)count);
    return count < 0 && errno == EAGAIN;
}

static void start_send(struct transfer *transfer) {
    struct connection *connection = &connections.items[transfer->rank];
    struct header header = {transfer->tag, transfer->packet.size};
    packet_append(&connection->outgoing, &header, sizeof header);
    packet_append(&connection->outgoing, transfer->packet.bytes, transfer->packet.size);
    transfer->end_offset = connection->queued_bytes += sizeof header + transfer->packet.size;
    flush_outgoing(connection);
}

static bool read_complete_message(struct packet *incoming, struct transfer *transfer) {
    struct packet remainder = *incoming;
    struct header header;
    if (!packet_read(&remainder, &header, sizeof header) ||
        count_unread_bytes(&remainder) < header.size)
        return false;
    transfer->tag = (int)header.tag;
    packet_append(&transfer->packet, remainder.bytes + remainder.read_offset, header.size);
    incoming->read_offset = remainder.read_offset + header.size;
    if (!count_unread_bytes(incoming))
        packet_free(incoming);
    return true;
}

static bool start_receive(struct transfer *transfer) {
    for (int rank = 0; (size_t)rank < connections.count; rank++) {
        struct connection *connection = &connections.items[rank];
        *transfer = (struct transfer){.rank = rank, .tag = TAG_DISCONNECTED};
        if (!connection->is_open)
            continue;
        bool is_connected = fill_incoming(connection);
        if (read_complete_message(&connection->incoming, transfer))
            return true;
        connection->is_open = is_connected;
        if (!is_connected)
            return true;
    }
    return false;
}

/* A received message has an `end_offset` of 0, so it is always complete. */
static bool is_complete(struct transfer *transfer) {
    flush_outgoing(&connections.items[transfer->rank]);
    return connections.items[transfer->rank].sent_bytes >= transfer->end_offset;
}

const struct transport socket_transport = {start_send, start_receive, is_complete, 60};
