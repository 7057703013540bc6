/* The worker's buffer pool, with the host, device and managed memory limits. */
#include "measure/buffers.h"

#include "base/string_util.h"

/* Device memory that a CUDA context occupies. */
#define DEVICE_RESERVE (512 * MIB)
/* WSL limits pinned memory to under 1 GB. Failure to pin at most this size is an error on any
 * system. */
#define PINNED_GUARANTEED_BYTES (128 * MIB)

const char *const buffers_kind_names[MEMORY_KIND_COUNT] = {
    [MEMORY_DEVICE] = "device", [MEMORY_PINNED] = "pinned",   [MEMORY_COMBINED] = "write-combined",
    [MEMORY_PAGEABLE] = "host", [MEMORY_MANAGED] = "managed", [MEMORY_PEER] = "the partner's"};

static void free_block(struct buffer_block *block) {
    gpu_free(block->kind, block->memory);
    *block = (struct buffer_block){};
}

void buffers_free_idle(struct workspace *workspace, enum memory_kind kind) {
    for (struct buffer_block *block = workspace->blocks; block < workspace->blocks + BUFFER_BLOCKS;
         block++)
        if (block->kind && block->state == BLOCK_IDLE &&
            (kind ? block->kind == kind : block->kind != MEMORY_DEVICE))
            free_block(block);
}

/* Returns `size` plus the bytes of all pooled blocks on the device (`on_device`) or on the host. */
static uint64_t add_allocated_bytes(const struct workspace *workspace, uint64_t size,
                                    bool on_device) {
    for (const struct buffer_block *block = workspace->blocks;
         block < workspace->blocks + BUFFER_BLOCKS; block++)
        size += (block->kind == MEMORY_DEVICE) == on_device ? block->size : 0;
    return size;
}

static bool fits_host_budget(const struct workspace *workspace, uint64_t size) {
    return add_allocated_bytes(workspace, size, false) <= workspace->host_budget;
}

bool buffers_reserve_host_memory(struct workspace *workspace, uint64_t size, struct error *err) {
    if (!fits_host_budget(workspace, size))
        buffers_free_idle(workspace, MEMORY_NONE);
    return fits_host_budget(workspace, size) ||
           error_set(
               err,
               "needs %.3g GB of host memory; the job's memory limit allows %.1f GB for each rank",
               (double)size / 1e9, (double)workspace->host_budget / 1e9);
}

/* Oversubscribed managed memory can hang a GPU. */
static bool fits_managed_limit(const struct workspace *workspace, uint64_t size) {
    return size <= gpu_get_free_bytes() / 2 / (uint64_t)workspace->record->sharing_rank_count;
}

static enum status check_capacity(struct workspace *workspace, enum memory_kind kind, uint64_t size,
                                  bool is_user_size, struct error *err) {
    enum status oversize_status = is_user_size ? STATUS_UNMEASURED : STATUS_SKIPPED;
    uint64_t rank_bytes =
        (uint64_t)workspace->record->memory_bytes / (uint64_t)workspace->record->sharing_rank_count;
    if (kind == MEMORY_DEVICE &&
        add_allocated_bytes(workspace, size, true) + DEVICE_RESERVE > rank_bytes) {
        error_set(err, "needs %.3g GB of device memory; the GPU has %.3g GB",
                  (double)(add_allocated_bytes(workspace, size, true) + DEVICE_RESERVE) / 1e9,
                  (double)rank_bytes / 1e9);
        return oversize_status;
    }
    if (kind == MEMORY_MANAGED && !fits_managed_limit(workspace, size))
        buffers_free_idle(workspace, MEMORY_DEVICE);
    if (kind == MEMORY_MANAGED && !fits_managed_limit(workspace, size)) {
        error_set(err, "%s of managed memory is over half of the GPU's free memory",
                  string_format_bytes(size).string);
        return STATUS_UNMEASURED;
    }
    return kind == MEMORY_DEVICE || buffers_reserve_host_memory(workspace, size, err)
               ? STATUS_OK
               : STATUS_UNMEASURED;
}

static enum status allocate_block(struct workspace *workspace, struct buffer_block *block,
                                  enum memory_kind kind, uint64_t size, bool is_user_size,
                                  struct error *err) {
    enum status status = check_capacity(workspace, kind, size, is_user_size, err);
    if (status != STATUS_OK)
        return status;
    struct error cause;
    char *memory = gpu_alloc(kind, size, &cause);
    if (memory) {
        *block = (struct buffer_block){.kind = kind, .memory = memory, .size = size};
        return STATUS_OK;
    }
    error_set(err, "cannot allocate %s of %s memory: %s", string_format_bytes(size).string,
              buffers_kind_names[kind], cause.message);
    bool is_pinned = kind == MEMORY_PINNED || kind == MEMORY_COMBINED;
    if (is_pinned && size > PINNED_GUARANTEED_BYTES && gpu_is_usable())
        return STATUS_SKIPPED;
    return kind == MEMORY_PAGEABLE ? STATUS_UNMEASURED : gpu_get_error_status();
}

enum status buffers_acquire_block(struct workspace *workspace, enum memory_kind kind, uint64_t size,
                                  bool is_user_size, char **memory, struct error *err) {
    struct buffer_block *best = nullptr;
    for (struct buffer_block *block = workspace->blocks; block < workspace->blocks + BUFFER_BLOCKS;
         block++)
        if (block->kind == kind && block->state == BLOCK_IDLE && block->size >= size &&
            (!best || block->size < best->size))
            best = block;
    if (!best) {
        /* Freeing first bounds the blocks of a kind by one measurement's needs, so an entry is
         * always free. */
        buffers_free_idle(workspace, kind);
        for (best = workspace->blocks; best->kind;)
            best++;
        enum status status = allocate_block(workspace, best, kind, size, is_user_size, err);
        if (status != STATUS_OK)
            return status;
    }
    ++*workspace->progress;
    best->state = BLOCK_ACQUIRED;
    *memory = best->memory;
    return STATUS_OK;
}

void buffers_change_state(struct workspace *workspace, enum block_state from, enum block_state to) {
    for (struct buffer_block *block = workspace->blocks; block < workspace->blocks + BUFFER_BLOCKS;
         block++)
        if (block->state == from)
            block->state = to;
}

enum status buffers_acquire_persistent(struct workspace *workspace, uint64_t size,
                                       bool is_user_size, char **memory, struct error *err) {
    buffers_free_idle(workspace, MEMORY_DEVICE);
    enum status status =
        buffers_acquire_block(workspace, MEMORY_DEVICE, size, is_user_size, memory, err);
    buffers_change_state(workspace, BLOCK_ACQUIRED, BLOCK_PERSISTENT);
    return status;
}

void buffers_release_acquired(struct workspace *workspace) {
    buffers_change_state(workspace, BLOCK_ACQUIRED, BLOCK_IDLE);
    /* Managed blocks are not reused: the driver would migrate more of a larger block than is
     * counted. */
    buffers_free_idle(workspace, MEMORY_MANAGED);
}
