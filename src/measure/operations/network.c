/* Transfers through NCCL: one-way, duplex, echo, all-reduce and all-to-all. */
#include "measure/operations/network.h"

#include "gpu/nccl_library.h"
#include "measure/data.h"

constexpr int ECHO_COUNT = 10;

static struct network_params network;

void network_set_params(struct network_params params) {
    network = params;
}

/* Each `index` has a different pattern. */
static struct content make_pattern(uint32_t index) {
    return (struct content){CONTENT_PATTERN, network.key + 0x7f4a7c15U * index, 0};
}

static struct content make_rank_pattern(int32_t rank) {
    return make_pattern((uint32_t)rank);
}

static bool is_sender(void) {
    return network.rank == network.sender;
}

static void check_received(struct measurement *measurement, struct content content) {
    data_check_buffer(measurement, "the receive buffer", measurement->transfers->target,
                      measurement->params.size, content);
}

/* ---- Pairs ---- */

static void setup_pair(struct measurement *measurement) {
    data_fill_buffer(measurement, data_acquire_main_transfer(measurement)->source,
                     measurement->params.size, make_rank_pattern(network.rank));
}

static void run_send(struct measurement *measurement) {
    nccl_queue_transfer(is_sender() ? nullptr : measurement->transfers->target.memory,
                        is_sender() ? measurement->transfers->source.memory : nullptr,
                        measurement->params.size);
}

static void check_send(struct measurement *measurement) {
    if (!is_sender())
        check_received(measurement, make_rank_pattern(network.sender));
}

const struct operation operation_net_send = {
    .setup = setup_pair, .run = run_send, .check = check_send};

static void run_duplex(struct measurement *measurement) {
    nccl_queue_transfer(measurement->transfers->target.memory,
                        measurement->transfers->source.memory, measurement->params.size);
}

static void check_duplex(struct measurement *measurement) {
    check_received(measurement, make_rank_pattern(1 - network.rank));
}

const struct operation operation_net_duplex = {
    .setup = setup_pair, .run = run_duplex, .check = check_duplex};

static void setup_echo(struct measurement *measurement) {
    setup_pair(measurement);
    measurement->amount = 2 * ECHO_COUNT;
}

static void run_echo(struct measurement *measurement) {
    char *source = measurement->transfers->source.memory,
         *target = measurement->transfers->target.memory;
    uint64_t size = measurement->params.size;
    for (int i = 0; i < ECHO_COUNT; i++) {
        nccl_queue_transfer(is_sender() ? nullptr : target, is_sender() ? source : nullptr, size);
        nccl_queue_transfer(is_sender() ? target : nullptr, is_sender() ? nullptr : target, size);
    }
}

static void check_echo(struct measurement *measurement) {
    check_received(measurement, make_rank_pattern(network.sender));
}

const struct operation operation_net_echo = {
    .setup = setup_echo, .run = run_echo, .check = check_echo};

/* ---- Collectives ---- */

/* Counts nccl-tests' bus bandwidth: `factor` x (n - 1) / n bytes for each byte of `size`. */
static void setup_collective(struct measurement *measurement, uint64_t size, int factor) {
    int32_t partner_count = network.rank_count - 1;
    measurement->params.size = size;
    measurement->amount = (double)size * factor * partner_count / network.rank_count;
    measurement->result->summary.aux_metrics[AUX_PARTNERS] = (float)partner_count;
    data_acquire_main_transfer(measurement);
}

/* Rank 0 contributes a pattern, and every other rank a distinct constant. The sum is again a
 * pattern, which reveals both a misplaced word and a missing rank. */
static void setup_allreduce(struct measurement *measurement) {
    struct content input = make_rank_pattern(network.rank);
    input.kind = network.rank ? CONTENT_WORD : CONTENT_PATTERN;
    if (measurement->params.size < 4)
        measurement_mark_skipped(measurement, "an all-reduce needs a size of at least 4 bytes");
    setup_collective(measurement, measurement->params.size / 4 * 4, 2);
    data_fill_buffer(measurement, measurement->transfers->source, measurement->params.size, input);
    measurement->content = make_rank_pattern(0);
    for (int32_t rank = 1; rank < network.rank_count; rank++)
        measurement->content.key += make_rank_pattern(rank).key;
}

static void run_allreduce(struct measurement *measurement) {
    nccl_queue_allreduce(measurement->transfers->target.memory,
                         measurement->transfers->source.memory, measurement->params.size);
}

static void check_allreduce(struct measurement *measurement) {
    check_received(measurement, measurement->content);
}

const struct operation operation_net_allreduce = {
    .setup = setup_allreduce, .run = run_allreduce, .check = check_allreduce};

static uint64_t get_chunk_size(const struct measurement *measurement) {
    return network_get_chunk_size(measurement->params.size, network.rank_count);
}

static struct buffer get_chunk(const struct measurement *measurement, struct buffer buffer,
                               int32_t rank) {
    return (struct buffer){buffer.memory + (uint64_t)rank * get_chunk_size(measurement),
                           buffer.kind};
}

/* Each ordered pair of ranks has its own pattern, so a misrouted chunk is detected. */
static struct content make_chunk_pattern(int32_t sender, int32_t receiver) {
    return make_pattern((uint32_t)sender * (uint32_t)network.rank_count + (uint32_t)receiver);
}

static void setup_alltoall(struct measurement *measurement) {
    uint64_t chunk_size = get_chunk_size(measurement);
    if (!chunk_size)
        measurement_mark_skipped(measurement,
                                 "an all-to-all needs a size of at least 16 bytes for each GPU");
    setup_collective(measurement, chunk_size * (uint64_t)network.rank_count, 1);
    struct buffer source = measurement->transfers->source;
    for (int32_t rank = 0; source.memory && rank < network.rank_count; rank++)
        data_fill_buffer(measurement, get_chunk(measurement, source, rank), chunk_size,
                         make_chunk_pattern(network.rank, rank));
}

static void run_alltoall(struct measurement *measurement) {
    nccl_queue_alltoall(measurement->transfers->target.memory,
                        measurement->transfers->source.memory, get_chunk_size(measurement));
}

static void check_alltoall(struct measurement *measurement) {
    for (int32_t rank = 0; rank < network.rank_count; rank++)
        data_check_buffer(measurement, "a received chunk",
                          get_chunk(measurement, measurement->transfers->target, rank),
                          get_chunk_size(measurement), make_chunk_pattern(rank, network.rank));
}

const struct operation operation_net_alltoall = {
    .setup = setup_alltoall, .run = run_alltoall, .check = check_alltoall};
