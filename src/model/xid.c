/* The table follows https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html. */
#include "model/xid.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

constexpr int NVLINK5_FIRST_XID = 144;
constexpr int NVLINK5_LAST_XID = 150;
constexpr int XID_NVLINK_NETIR = 149;

enum xid_flag : uint8_t {
    XID_NVLINK = 1 << 0,
    XID_SECONDARY = 1 << 1, /* see xid_can_be_secondary */
};

/* The action of an NVLink 5 code is that for an unknown subcode: 149 and 150 are fatal in nearly
 * all of theirs, 147 and 148 in none, and 144 to 146 in some. */
static const struct xid_entry {
    int first_code, last_code;
    enum xid_action action;
    uint8_t flags;
    const char *description;
} catalog[] = {
    {8, 8, XID_ACTION_RESTART_APPLICATION, 0, "GPU stopped processing"},
    {11, 11, XID_ACTION_RESTART_APPLICATION, 0, "invalid push buffer stream"},
    {13, 13, XID_ACTION_RESTART_APPLICATION, 0, "graphics engine exception"},
    {14, 14, XID_ACTION_IGNORE, 0, nullptr},
    {25, 25, XID_ACTION_RESTART_APPLICATION, 0, "invalid push buffer stream"},
    {31, 31, XID_ACTION_RESTART_APPLICATION, XID_SECONDARY, "GPU memory page fault"},
    {32, 32, XID_ACTION_RESTART_APPLICATION, 0, "invalid push buffer stream"},
    {37, 38, XID_ACTION_IGNORE, 0, "driver firmware error"},
    {39, 41, XID_ACTION_RESTART_APPLICATION, 0, "copy engine exception"},
    {43, 43, XID_ACTION_IGNORE, XID_SECONDARY, "GPU stopped processing"},
    {44, 44, XID_ACTION_IGNORE, 0, "fault during a context switch"},
    {45, 45, XID_ACTION_IGNORE, XID_SECONDARY, "channel cleanup after an earlier error"},
    {46, 46, XID_ACTION_RESET_GPU, 0, "GPU timeout"},
    {48, 48, XID_ACTION_RESET_GPU, 0, "double-bit ECC error"},
    {54, 54, XID_ACTION_INVESTIGATE, 0, "auxiliary power is not connected"},
    {60, 60, XID_ACTION_RESTART_APPLICATION, 0, nullptr},
    {62, 62, XID_ACTION_RESET_GPU, 0, "internal microcontroller halt"},
    {63, 63, XID_ACTION_IGNORE, 0, "memory row remapping"},
    {64, 64, XID_ACTION_RESET_GPU, 0, "memory row remapping failure"},
    {66, 67, XID_ACTION_IGNORE, 0, nullptr},
    {68, 72, XID_ACTION_RESTART_APPLICATION, 0, nullptr},
    {74, 74, XID_ACTION_RESET_GPU, XID_NVLINK | XID_SECONDARY, "NVLink error"},
    {75, 77, XID_ACTION_RESTART_APPLICATION, 0, "copy engine exception"},
    {79, 79, XID_ACTION_REBOOT_NODE, 0, "GPU has fallen off the bus"},
    {80, 80, XID_ACTION_RESTART_APPLICATION, 0, "corrupted data sent to the GPU"},
    {82, 86, XID_ACTION_RESTART_APPLICATION, 0, nullptr},
    {88, 89, XID_ACTION_RESTART_APPLICATION, 0, nullptr},
    {92, 92, XID_ACTION_IGNORE, 0, "high single-bit ECC error rate"},
    {93, 93, XID_ACTION_IGNORE, 0, "InfoROM erase limit exceeded"},
    {94, 94, XID_ACTION_RESTART_APPLICATION, XID_SECONDARY, "contained memory error"},
    {95, 95, XID_ACTION_RESET_GPU, 0, "uncontained memory error"},
    {96, 105, XID_ACTION_RESTART_APPLICATION, 0, nullptr},
    {106, 107, XID_ACTION_IGNORE, 0, "test message"},
    {108, 108, XID_ACTION_IGNORE, XID_NVLINK | XID_SECONDARY, "NVLink remote translation error"},
    {109, 109, XID_ACTION_RESET_GPU, 0, "context switch timeout"},
    {110, 110, XID_ACTION_RESET_GPU, 0, "security fault"},
    {119, 119, XID_ACTION_RESET_GPU, 0, "GSP RPC timeout"},
    {120, 120, XID_ACTION_RESET_GPU, 0, "GSP error"},
    {121, 121, XID_ACTION_IGNORE, 0, "corrected C2C error"},
    {126, 135, XID_ACTION_RESTART_APPLICATION, 0, "copy engine exception"},
    {136, 136, XID_ACTION_RESET_GPU, XID_NVLINK, "NVLink training failure"},
    {137, 137, XID_ACTION_IGNORE, XID_NVLINK | XID_SECONDARY, "NVLink privilege error"},
    {139, 139, XID_ACTION_RESTART_APPLICATION, 0, nullptr},
    {140, 140, XID_ACTION_RESET_GPU, 0, "unrecovered ECC error"},
    {141, 141, XID_ACTION_IGNORE, 0, "CUDA fast path error"},
    {143, 143, XID_ACTION_RESET_GPU, 0, "GPU initialization error"},
    {144, 144, XID_ACTION_INVESTIGATE, XID_NVLINK, "NVLink SAW error"},
    {145, 145, XID_ACTION_INVESTIGATE, XID_NVLINK | XID_SECONDARY, "NVLink RLW error"},
    {146, 146, XID_ACTION_INVESTIGATE, XID_NVLINK, "NVLink TLW error"},
    {147, 147, XID_ACTION_IGNORE, XID_NVLINK, "NVLink TREX error"},
    {148, 148, XID_ACTION_IGNORE, XID_NVLINK, "NVLink NVLPW_CTRL error"},
    {149, 149, XID_ACTION_RESET_GPU, XID_NVLINK, "NVLink NETIR error"},
    {150, 150, XID_ACTION_RESET_GPU, XID_NVLINK, "NVLink MSE error"},
    {151, 151, XID_ACTION_REBOOT_NODE, 0, "key rotation error"},
    {152, 153, XID_ACTION_IGNORE, 0, nullptr},
    /* The action itself is in NVML's recovery action field. */
    {154, 154, XID_ACTION_IGNORE, XID_SECONDARY, "recovery action changed"},
    {155, 155, XID_ACTION_RESET_GPU, XID_NVLINK, "NVLink software-defined error"},
    {156, 156, XID_ACTION_RESET_GPU, 0, "resource retirement"},
    {157, 157, XID_ACTION_IGNORE, 0, "resource retirement failure"},
    {158, 158, XID_ACTION_RESET_GPU, 0, "GPU fatal timeout"},
    /* The catalog requires a reset if UVM is in use, and CUDA always uses it. */
    {159, 159, XID_ACTION_RESET_GPU, XID_SECONDARY, "CHI non-data error"},
    {160, 161, XID_ACTION_IGNORE, 0, "channel retirement"},
    {162, 165, XID_ACTION_IGNORE, 0, "power smoothing event"},
    /* These two accompany Xid 48. */
    {171, 171, XID_ACTION_RESET_GPU, 0, "uncorrectable DRAM error"},
    {172, 172, XID_ACTION_RESET_GPU, 0, "uncorrectable SRAM error"},
};

/* The link-down reasons of Xid 149 that differ from a local fault that needs a reset. */
static const struct link_down_entry {
    int first_subcode, last_subcode;
    enum xid_action action;
    bool is_secondary; /* the catalog says to investigate the peer device, or other errors first */
} link_down_reasons[] = {
    {0, 0, XID_ACTION_RESET_GPU, true},   {21, 21, XID_ACTION_RESET_GPU, true},
    {32, 37, XID_ACTION_RESET_GPU, true}, {38, 38, XID_ACTION_IGNORE, false},
    {40, 40, XID_ACTION_IGNORE, false},
};

static struct xid_entry find_entry(int code) {
    for (size_t i = 0; i < COUNT_OF(catalog); i++)
        if (catalog[i].first_code <= code && code <= catalog[i].last_code)
            return catalog[i];
    return (struct xid_entry){.action = XID_ACTION_INVESTIGATE};
}

/* For a fatal event with a subcode. */
static struct link_down_entry decode_fatal_event(struct xid_event event) {
    for (size_t i = 0; event.code == XID_NVLINK_NETIR && i < COUNT_OF(link_down_reasons); i++)
        if (link_down_reasons[i].first_subcode <= event.subcode &&
            event.subcode <= link_down_reasons[i].last_subcode)
            return link_down_reasons[i];
    return (struct link_down_entry){.action = XID_ACTION_RESET_GPU};
}

enum xid_action xid_classify(struct xid_event event) {
    if (!event.has_subcode)
        return find_entry(event.code).action;
    if (event.is_fatal)
        return decode_fatal_event(event).action;
    /* The non-fatal errors that another link's failure causes abort the application. */
    return xid_can_be_secondary(event) ? XID_ACTION_RESTART_APPLICATION : XID_ACTION_IGNORE;
}

bool xid_can_be_secondary(struct xid_event event) {
    return event.has_subcode && event.is_fatal ? decode_fatal_event(event).is_secondary
                                               : find_entry(event.code).flags & XID_SECONDARY;
}

bool xid_is_nvlink_error(struct xid_event event) {
    return find_entry(event.code).flags & XID_NVLINK;
}

const char *xid_get_description(int code) {
    return find_entry(code).description;
}

/* ---- The stored lists: "145,149" and "145.0 nonfatal,149.4 fatal" ---- */

static void add_event(struct xid_events *events, struct xid_event event) {
    for (const struct xid_event *other = events->items; other < events->items + events->count;
         other++)
        if (other->code == event.code &&
            (!event.has_subcode ||
             (other->subcode == event.subcode && other->is_fatal == event.is_fatal)))
            return;
    if (events->count < XID_EVENTS_MAX)
        events->items[events->count++] = event;
}

static void parse_list(const char *list, struct xid_events *events) {
    for (char *cursor = (char *)list; *(cursor += strcspn(cursor, "0123456789"));) {
        struct xid_event event = {.code = (int)strtol(cursor, &cursor, 10)};
        event.has_subcode = *cursor == '.';
        if (event.has_subcode)
            event.subcode = (int)strtol(cursor + 1, &cursor, 10);
        event.is_fatal = strncmp(cursor, " fatal", strlen(" fatal")) == 0;
        add_event(events, event);
    }
}

struct xid_events xid_list_events(const struct health *health) {
    struct xid_events events = {};
    parse_list(health->xid_subcodes, &events);
    parse_list(health->xids, &events);
    return events;
}

/* Returns false, and leaves `list` unchanged, if the events need more than `capacity` bytes. */
static bool format_list(const struct xid_events *events, char *list, size_t capacity) {
    char buffer[XID_EVENTS_MAX * 40] = "", *end = buffer;
    for (size_t i = 0; i < events->count; i++) {
        const struct xid_event *event = &events->items[i];
        end += sprintf(end, "%s%d", i ? "," : "", event->code);
        if (event->has_subcode)
            end += sprintf(end, ".%d %s", event->subcode, event->is_fatal ? "fatal" : "nonfatal");
    }
    if ((size_t)(end - buffer) >= capacity)
        return false;
    memcpy(list, buffer, (size_t)(end - buffer) + 1);
    return true;
}

static void remove_lowest_severity(struct xid_events *events) {
    struct xid_event *lowest = events->items, *end = events->items + events->count;
    for (struct xid_event *event = events->items; event < end; event++)
        lowest = xid_classify(*event) <= xid_classify(*lowest) ? event : lowest;
    memmove(lowest, lowest + 1, (size_t)(end - lowest - 1) * sizeof *lowest);
    events->count--;
}

static void append_to_list(char *list, size_t capacity, struct xid_event event) {
    struct xid_events events = {};
    parse_list(list, &events);
    add_event(&events, event);
    while (!format_list(&events, list, capacity))
        remove_lowest_severity(&events);
}

void xid_record_event(struct health *health, struct xid_event event) {
    append_to_list(health->xids, sizeof health->xids, (struct xid_event){.code = event.code});
    if (event.has_subcode)
        append_to_list(health->xid_subcodes, sizeof health->xid_subcodes, event);
}

/* The message is such as:
 *     NVRM: Xid (PCI:0018:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 0x0 ...) */
bool xid_parse_kernel_message(const char *message, const char *pci, struct xid_event *event) {
    static const char prefix[] = "NVRM: Xid (PCI:";
    const char *address = strstr(message, prefix);
    if (!address || strncasecmp(address + strlen(prefix), pci, strcspn(pci, ".")) != 0)
        return false;
    const char *code = strstr(address, "): "), *registers = strstr(address, " (0x");
    if (!code || !registers)
        return false;
    *event = (struct xid_event){
        .code = (int)strtol(code + strlen("): "), nullptr, 10),
        .has_subcode = true,
        .is_fatal = strstr(code, " Fatal ") || strstr(code, "-Fatal "),
        .subcode = (int)(strtoul(registers + strlen(" ("), nullptr, 16) >> 20 & 0x3f)};
    return NVLINK5_FIRST_XID <= event->code && event->code <= NVLINK5_LAST_XID;
}
