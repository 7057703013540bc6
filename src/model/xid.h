/* Xid events, the NVIDIA driver's error reports, classified as in NVIDIA's Xid catalog. */
#pragma once

#include <stddef.h>

#include "model/gpu_record.h"

/* The catalog's immediate action, in ascending order of severity. */
enum xid_action : uint8_t {
    XID_ACTION_IGNORE,
    XID_ACTION_RESTART_APPLICATION,
    XID_ACTION_INVESTIGATE, /* the catalog has no action, or it depends on an unknown subcode */
    XID_ACTION_RESET_GPU,
    XID_ACTION_REBOOT_NODE,
};

struct xid_event {
    int code;
    /* NVLink 5's Xids, 144 to 150, have these in the kernel log. NVML reports only the code. */
    bool has_subcode, is_fatal;
    int subcode; /* bits 25 to 20 of the message's intrInfo */
};

constexpr size_t XID_EVENTS_MAX = 40;

struct xid_events {
    struct xid_event items[XID_EVENTS_MAX];
    size_t count;
};

enum xid_action xid_classify(struct xid_event event);

/* Whether a fault of another GPU or link in the NVLink domain can raise it on a healthy GPU. */
bool xid_can_be_secondary(struct xid_event event);

/* Whether it reports an NVLink error. */
bool xid_is_nvlink_error(struct xid_event event);

/* A short static description, such as "GPU has fallen off the bus", or nullptr for a code that has
 * no entry. */
const char *xid_get_description(int code);

/* Adds the event to `health->xids`, and to `health->xid_subcodes` if it has one. Duplicates are
 * dropped. If a list is full, the event replaces a less severe one. */
void xid_record_event(struct health *health, struct xid_event event);

/* The events in `health`: one for each recorded subcode, and one for each other code. */
struct xid_events xid_list_events(const struct health *health);

/* Parses an NVLink 5 Xid from a kernel log message. Returns false unless `message` is one, and is
 * about the GPU at the address `pci`. */
[[nodiscard]] bool xid_parse_kernel_message(const char *message, const char *pci,
                                            struct xid_event *event);
