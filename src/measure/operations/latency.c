/* Latency operations: pointer chasing and kernel launch. */
#include "measure/data.h"

/* Each takes about 1 ms. CHASE_HOPS is odd, so that the cursor has a long period. */
enum { CHASE_HOPS = 2001, LAUNCHES = 100 };

static struct content get_cursor_content(const struct measurement *measurement) {
    return (struct content){CONTENT_WORD, measurement->cursor, 0};
}

/* The transfer's source is the chain, and its target is the cursor. */
static void setup_chase(struct measurement *measurement) {
    struct buffer_pair *transfer = data_acquire_main_transfer(measurement);
    transfer->target = data_acquire_buffer(measurement, MEMORY_DEVICE, sizeof measurement->cursor);
    measurement->amount = CHASE_HOPS;
    measurement->content = (struct content){
        CONTENT_CHAIN, (uint32_t)(measurement->params.size / 4 / CHAIN_LINK_WORDS), 0};
    data_fill_buffer(measurement, transfer->source, measurement->params.size, measurement->content);
    data_fill_buffer(measurement, transfer->target, sizeof measurement->cursor,
                     get_cursor_content(measurement));
}

static void run_chase(struct measurement *measurement) {
    gpu_chase_pointers(measurement->transfers->source.memory, measurement->content.key,
                       measurement->transfers->target.memory, CHASE_HOPS);
    measurement->cursor = (measurement->cursor + CHASE_HOPS) % measurement->content.key;
}

static void check_cursor(struct measurement *measurement) {
    data_check_buffer(measurement, "the pointer chase cursor", measurement->transfers->target,
                      sizeof measurement->cursor, get_cursor_content(measurement));
}

const struct operation operation_chase = {
    .setup = setup_chase, .run = run_chase, .check = check_cursor};

static void setup_launch(struct measurement *measurement) {
    data_acquire_main_transfer(measurement);
    data_fill_sources(measurement, CONTENT_FLOATS);
    measurement->amount = LAUNCHES;
}

static void run_launches(struct measurement *measurement) {
    for (int i = 0; i < LAUNCHES; i++) {
        data_increment_floats(measurement, measurement->transfers->source, true);
        gpu_sync_stream(STREAM_MAIN);
    }
}

const struct operation operation_launch = {
    .setup = setup_launch, .run = run_launches, .check = data_check_in_place};
