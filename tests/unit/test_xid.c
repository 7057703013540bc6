/* The classification, storage and kernel log format of Xid events. */
#include "base/alloc.h"
#include "model/xid.h"
#include "unit/check.h"

static enum xid_action classify_code(int code) {
    return xid_classify((struct xid_event){.code = code});
}

static struct xid_event parse_message(const char *message_tail) {
    char message[256];
    struct xid_event event = {};
    snprintf(message, sizeof message, "4,901,7,-;NVRM: Xid (PCI:0018:01:00): %s\n", message_tail);
    CHECK(!xid_parse_kernel_message(message, "0019:01:00.0", &event));
    CHECK(xid_parse_kernel_message(message, "0018:01:00.0", &event));
    return event;
}

static void test_catalog_actions() {
    static const int reset_codes[] = {46,  48,  62,  64,  74,  95,  109, 110, 119, 120, 136,
                                      140, 143, 149, 150, 155, 156, 158, 159, 171, 172};
    size_t reset_count = 0;
    for (int code = 0; code < 1000; code++)
        reset_count += classify_code(code) == XID_ACTION_RESET_GPU;
    CHECK(reset_count == COUNT_OF(reset_codes));
    for (size_t i = 0; i < COUNT_OF(reset_codes); i++)
        CHECK(classify_code(reset_codes[i]) == XID_ACTION_RESET_GPU);
    CHECK(classify_code(79) == XID_ACTION_REBOOT_NODE);
    CHECK(classify_code(94) == XID_ACTION_RESTART_APPLICATION);
    CHECK(classify_code(63) == XID_ACTION_IGNORE && classify_code(999) == XID_ACTION_INVESTIGATE);
}

static void test_nvlink5_subcodes() {
    static const struct {
        const char *message_tail;
        enum xid_action action;
        bool can_be_secondary;
    } cases[] = {
        {"149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x004505c6 0x00000000)", XID_ACTION_RESET_GPU,
         false},
        {"149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x025001c6 0x00000000)", XID_ACTION_RESET_GPU,
         true},
        {"149, NETIR_LINK_EVT Fatal XC0 i0 Link 00 (0x026001c6 0x00000000)", XID_ACTION_IGNORE,
         false},
        {"149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 03 (0x00086226 0x00000001)", XID_ACTION_IGNORE,
         false},
        {"145, pid=11436, name=python3, RLW_SRC_TRACK Nonfatal XC1 i0 Link 03 (0x040868e2 "
         "0x00000008)",
         XID_ACTION_RESTART_APPLICATION, true},
        {"145, RLW_SRC_TRACK Fatal XC1 i0 Link 03 (0x040868e2 0x00000010)", XID_ACTION_RESET_GPU,
         false},
        {"144, SAW_MVB Fatal XC0 i0 Link 00 (0x00000001 0x00000002)", XID_ACTION_RESET_GPU, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct health health = {};
        xid_record_event(&health, parse_message(cases[i].message_tail));
        struct xid_events events = xid_list_events(&health);
        CHECK(events.count == 1 && xid_classify(events.items[0]) == cases[i].action);
        CHECK(xid_can_be_secondary(events.items[0]) == cases[i].can_be_secondary);
    }
    struct xid_event event;
    CHECK(!xid_parse_kernel_message(
        "NVRM: Xid (PCI:0018:01:00): 74, NVLink: fatal error (0x4, 0x0)", "0018:01:00.0", &event));
}

static void test_stored_lists() {
    struct health health = {};
    xid_record_event(&health, (struct xid_event){.code = 149});
    xid_record_event(&health, (struct xid_event){.code = 45});
    xid_record_event(&health, (struct xid_event){149, true, true, 4});
    xid_record_event(&health, (struct xid_event){149, true, false, 0});
    xid_record_event(&health, (struct xid_event){149, true, true, 4});
    CHECK_STRING(health.xids, "149,45");
    CHECK_STRING(health.xid_subcodes, "149.4 fatal,149.0 nonfatal");
    CHECK(xid_list_events(&health).count == 3);
    for (int code = 200; code < 260; code++)
        xid_record_event(&health, (struct xid_event){.code = code});
    xid_record_event(&health, (struct xid_event){.code = 79});
    CHECK(strstr(health.xids, "149,") && strstr(health.xids, ",79"));
}

int main() {
    test_catalog_actions();
    test_nvlink5_subcodes();
    test_stored_lists();
    return check_report_results();
}
