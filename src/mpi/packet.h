/* The byte buffer of a message. All ranks run the same binary, so structs are sent unconverted. */
#pragma once

#include <stddef.h>

/* A zeroed packet is empty. It owns `bytes`. */
struct packet {
    char *bytes;
    size_t size, capacity, read_offset;
};

/* Appends a copy of `size` bytes. */
void packet_append(struct packet *packet, const void *data, size_t size);
/* Appends `string` with its terminator. */
void packet_append_string(struct packet *packet, const char *string);

/* Copies the next `size` bytes. Returns false, with `data` unchanged, if fewer remain. */
bool packet_read(struct packet *packet, void *data, size_t size);
/* Returns the next string, which points into the packet. */
const char *packet_read_string(struct packet *packet);

/* Frees the bytes and leaves the packet empty. */
void packet_free(struct packet *packet);
