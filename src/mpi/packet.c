/* Appends to a packet and reads from it. */
#include "mpi/packet.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

void packet_append(struct packet *packet, const void *data, size_t size) {
    if (!size)
        return;
    if (packet->size + size > packet->capacity) {
        packet->capacity = 2 * packet->size + size;
        packet->bytes = alloc_resize(packet->bytes, packet->capacity, 1);
    }
    memcpy(packet->bytes + packet->size, data, size);
    packet->size += size;
}

void packet_append_string(struct packet *packet, const char *string) {
    packet_append(packet, string, strlen(string) + 1);
}

bool packet_read(struct packet *packet, void *data, size_t size) {
    if (packet->size - packet->read_offset < size)
        return false;
    if (size)
        memcpy(data, packet->bytes + packet->read_offset, size);
    packet->read_offset += size;
    return true;
}

const char *packet_read_string(struct packet *packet) {
    const char *string = packet->bytes + packet->read_offset;
    packet->read_offset += strlen(string) + 1;
    return string;
}

void packet_free(struct packet *packet) {
    free(packet->bytes);
    *packet = (struct packet){};
}
