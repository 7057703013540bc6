/* Packs and unpacks the items of a report. */
#include "run/report.h"

#include "base/string_util.h"

void report_append_record(struct packet *packet, const struct gpu_record *record) {
    packet_append(packet, &(struct report_item){ITEM_RECORD, record->slot, -1, -1, {0}},
                  sizeof(struct report_item));
    packet_append(packet, record, sizeof *record);
}

void report_append_measurement(struct packet *packet, int slot, int partner,
                               const struct measurement_result *result) {
    packet_append(packet, &(struct report_item){ITEM_MEASUREMENT, slot, partner, -1, {0}},
                  sizeof(struct report_item));
    packet_append(packet, &result->summary, sizeof result->summary);
    packet_append_string(packet, result->reason.message);
    packet_append(packet, result->event_time, result->summary.samples * sizeof(float));
    packet_append(packet, result->host_time, result->summary.samples * sizeof(float));
}

void report_append_unresponsive(struct packet *packet, int rank) {
    packet_append(packet, &(struct report_item){ITEM_UNRESPONSIVE, -1, -1, rank, {0}},
                  sizeof(struct report_item));
}

void report_append_attachment(struct packet *packet, const void *bytes, size_t size) {
    packet_append(packet, &(struct report_item){ITEM_ATTACHMENT, -1, -1, -1, {nullptr, size}},
                  sizeof(struct report_item));
    packet_append(packet, bytes, size);
}

bool report_read_item(struct packet *packet, struct report_item *item, struct gpu_record *record,
                      struct measurement_result *result) {
    if (!packet_read(packet, item, sizeof *item))
        return false;
    if (item->kind == ITEM_RECORD)
        packet_read(packet, record, sizeof *record);
    item->attachment.bytes = packet->bytes + packet->read_offset;
    packet->read_offset += item->attachment.size;
    if (item->kind == ITEM_MEASUREMENT) {
        packet_read(packet, &result->summary, sizeof result->summary);
        STRING_COPY(result->reason.message, packet_read_string(packet));
        packet_read(packet, result->event_time, result->summary.samples * sizeof(float));
        packet_read(packet, result->host_time, result->summary.samples * sizeof(float));
    }
    return true;
}
