/* Simulated buffers. Their addresses are never dereferenced; each buffer stores a list of the
 * extents that were written. */
#include <stdlib.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "sim.h"

/* Above every real address. */
#define FIRST_ADDRESS (UINT64_C(1) << 48)

struct sim_buffer *sim_buffers;

bool sim_is_process_memory(const void *address) {
    return (uintptr_t)address < FIRST_ADDRESS;
}

struct sim_buffer *sim_map_buffer(enum memory_kind kind, uint64_t size) {
    static uintptr_t next = FIRST_ADDRESS;
    struct sim_buffer *buffer = alloc_zeroed(1, sizeof *buffer);
    *buffer = (struct sim_buffer){.next = sim_buffers,
                                  .start = (char *)next, /* NOLINT(performance-no-int-to-ptr) */
                                  .size = size,
                                  .kind = kind,
                                  .numa_node = -1,
                                  .on_device = kind == MEMORY_DEVICE || kind == MEMORY_PEER};
    next += (size / MIB + 2) * MIB;
    return sim_buffers = buffer;
}

void sim_unmap_buffer(struct sim_buffer *buffer) {
    struct sim_buffer **link = &sim_buffers;
    while (*link != buffer)
        link = &(*link)->next;
    *link = buffer->next;
    VECTOR_FREE(&buffer->extents);
    free(buffer);
}

struct sim_buffer *sim_find_buffer(const void *address, uint64_t size) {
    const char *start = address;
    struct sim_buffer *buffer = sim_buffers;
    while (buffer && (start < buffer->start || start + size > buffer->start + buffer->size))
        buffer = buffer->next;
    return buffer;
}

void sim_store_data(void *target, uint64_t size, struct sim_data data) {
    struct sim_buffer *buffer = sim_find_buffer(target, size);
    const char *start = target;
    size_t kept_count = 0;
    if (sim.activity.stage != STAGE_BEFORE && !buffer->is_corruption_exempt &&
        sim_is_fault_active(FAULT_CORRUPT))
        data.bit_flip_position = 1 + size / 2;
    VECTOR_FOR_EACH (old, &buffer->extents)
        if (old->start >= start + size || old->start + old->size <= start)
            buffer->extents.items[kept_count++] = *old;
    buffer->extents.count = kept_count;
    VECTOR_PUSH(&buffer->extents, (struct extent){start, size, data});
}

/* With `exact`, the extent must begin at `start`. */
static const struct extent *find_extent(const char *start, uint64_t size, bool exact) {
    static const struct extent uninitialized = {.data.content = {CONTENT_WORD, 0xdeadbeef, 0}};
    const struct sim_buffer *buffer = sim_find_buffer(start, size);
    VECTOR_FOR_EACH (extent, &buffer->extents) {
        if ((exact ? extent->start == start : extent->start <= start) &&
            start + size <= extent->start + extent->size)
            return extent;
    }
    return &uninitialized;
}

struct sim_data sim_load_data(const void *source, uint64_t size) {
    struct sim_data data = find_extent(source, size, true)->data;
    data.bit_flip_position *= data.bit_flip_position <= size;
    return data;
}

static uint8_t get_byte(struct sim_data data, uint64_t offset, uint64_t size) {
    return content_get_byte(data.content, offset, size) ^ (data.bit_flip_position == offset + 1);
}

static uint8_t load_byte(const char *address) {
    const struct extent *extent = find_extent(address, 1, false);
    return get_byte(extent->data, (uintptr_t)address - (uintptr_t)extent->start, extent->size);
}

static void copy_between_buffers(void *target, const void *source, uint64_t size) {
    struct sim_data data = sim_load_data(source, size);
    const struct sim_gpu *owners[] = {sim_find_buffer(target, size)->owner,
                                      sim_find_buffer(source, size)->owner};
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        if (sim_has_fault(owners[i], FAULT_CORRUPTS_PEERS, ""))
            data.bit_flip_position = 1 + size / 2;
        while (sim_has_fault(owners[i], FAULT_HANGS_PEERS, ""))
            pause();
    }
    sim_store_data(target, size, data);
}

void sim_copy_data(void *target, const void *source, uint64_t size) {
    struct sim_data word = {.content.kind = CONTENT_WORD};
    if (sim_is_process_memory(target))
        for (uint64_t i = 0; i < size; i++)
            ((uint8_t *)target)[i] = load_byte((const char *)source + i);
    else if (sim_is_process_memory(source))
        for (uint64_t i = 0; i + 4 <= size; i += 4) {
            memcpy(&word.content.key, (const char *)source + i, 4);
            sim_store_data((char *)target + i, 4, word);
        }
    else
        copy_between_buffers(target, source, size);
}

void sim_increment_floats(void *data, uint64_t size) {
    struct sim_data stored = sim_load_data(data, size);
    stored.content.added++;
    sim_store_data(data, size, stored);
}

/* Content with a different kind or key counts as a mismatch in every byte. */
struct mismatch sim_compare_data(struct sim_data stored, uint64_t size, struct content content) {
    bool is_same_content = stored.content.kind == content.kind &&
                           stored.content.key == content.key &&
                           stored.content.added == content.added;
    if (is_same_content && !stored.bit_flip_position)
        return (struct mismatch){};
    uint64_t first = is_same_content ? stored.bit_flip_position - 1 : 0;
    return (struct mismatch){is_same_content ? 1 : size,
                             mismatch_make_key(first, content_get_byte(content, first, size),
                                               get_byte(stored, first, size))};
}
