/* The reports that ranks send to rank 0. A packet is a sequence of items, so two are merged by
 * concatenation. */
#pragma once

#include "measure/measurement.h"
#include "mpi/packet.h"

enum item_kind : uint8_t {
    ITEM_RECORD, /* a new or changed GPU record */
    ITEM_MEASUREMENT,
    ITEM_UNRESPONSIVE, /* a rank that timed out */
    ITEM_ATTACHMENT,   /* bytes that belong to the next measurement */
};

/* Points into the packet. */
struct attachment {
    const void *bytes;
    size_t size;
};

struct report_item {
    enum item_kind kind;
    int32_t slot;    /* of a record or measurement */
    int32_t partner; /* of a measurement: a peer's slot, a NUMA node number, or -1 */
    int32_t rank;    /* of ITEM_UNRESPONSIVE */
    struct attachment attachment;
};

void report_append_record(struct packet *packet, const struct gpu_record *record);
void report_append_measurement(struct packet *packet, int slot, int partner,
                               const struct measurement_result *result);
void report_append_unresponsive(struct packet *packet, int rank);
void report_append_attachment(struct packet *packet, const void *bytes, size_t size);

/* Reads the next item into `item` and, depending on its kind, into `record` or `result`. Returns
 * false at the end of the packet. */
bool report_read_item(struct packet *packet, struct report_item *item, struct gpu_record *record,
                      struct measurement_result *result);
