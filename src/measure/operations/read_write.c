/* Operations on a single buffer: write, memset and read. */
#include "measure/operations/copy.h"

static void write_tuned(struct measurement *measurement) {
    gpu_fill(measurement->transfers->target.memory, measurement->params.size, measurement->content);
}

const struct operation operation_write = {
    .setup = copy_setup_buffers, .run = write_tuned, .check = data_check_targets};

static void write_naive(struct measurement *measurement) {
    gpu_fill_naive(measurement->transfers->target.memory, measurement->params.size,
                   measurement->content,
                   measurement->mode->operation == OP_WRITE_NAIVE_1024 ? 1024 : 256);
}

const struct operation operation_write_naive = {
    .setup = copy_setup_buffers, .run = write_naive, .check = data_check_targets};

/* An earlier measurement may have left the same byte value, so a pattern is written first. */
static void setup_memset(struct measurement *measurement) {
    struct content previous = data_make_content(measurement, CONTENT_PATTERN);
    data_fill_buffer(measurement, data_acquire_main_transfer(measurement)->target,
                     measurement->params.size, previous);
    measurement->content =
        (struct content){CONTENT_WORD, (previous.key >> 24 | 1) * 0x01010101U, 0};
}

static void set_device(struct measurement *measurement) {
    gpu_set_bytes(measurement->transfers->target.memory, (uint8_t)measurement->content.key,
                  measurement->params.size);
}

const struct operation operation_memset = {
    .setup = setup_memset, .run = set_device, .check = data_check_targets};

static void set_host(struct measurement *measurement) {
    struct slice slice = data_get_next_slice(measurement);
    host_set_bytes(measurement->transfers->target.memory + slice.offset,
                   (uint8_t)measurement->content.key, slice.size);
}

const struct operation operation_set_host = {
    .setup = setup_memset, .run = set_host, .check = data_check_targets, .is_sliced = true};

static void read_device(struct measurement *measurement) {
    gpu_verify_content(measurement->transfers->source.memory, measurement->params.size,
                       measurement->content);
}

static void check_every_read(struct measurement *measurement) {
    data_report_mismatch(measurement, "all passes over the source", measurement->transfers->source,
                         gpu_take_mismatch());
}

const struct operation operation_read = {
    .setup = copy_setup_buffers, .run = read_device, .check = check_every_read};
