/* Matching ranks to the GPUs that they see. */
#include <stdlib.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "placement/assignment.h"
#include "unit/check.h"

constexpr int RANKS_MAX = 8;

static struct gpu_view views[RANKS_MAX];
static struct gpu_record records[NODE_GPUS_MAX];
static struct gpu_selection selections[RANKS_MAX];
static size_t rank_count, record_count;

/* Each token of `visible` describes one rank: a digit for each visible GPU, "-" for none, "!" for
 * an assigned GPU that is missing, "x" for an enumeration error and "c" for `confined`. */
static void run_matching(const char *visible, bool allow_sharing, int expected) {
    memset(views, 0, sizeof views);
    rank_count = 1;
    for (const char *c = visible; *c; c++) {
        struct gpu_view *view = &views[rank_count - 1];
        view->rank = (int32_t)(100 + rank_count - 1);
        view->expected = expected;
        if (*c == ' ') {
            rank_count++;
        } else if (*c == 'c') {
            view->confined = true;
        } else if (*c >= '0' && *c <= '9') {
            snprintf(view->list.gpus[view->list.count].uuid, UUID_MAX, "GPU-%c", '9' - *c + '0');
            snprintf(view->list.gpus[view->list.count++].pci, 32, "0000:0%c:00.0", *c);
        } else {
            view->status = *c == 'x' ? STATUS_ERROR : STATUS_MISSING;
            view->list.is_assigned = *c == '!';
            STRING_COPY(view->reason, "enumeration failed");
        }
    }
    record_count = assignment_match_gpus(views, rank_count, allow_sharing, records, selections);
}

/* Counts the ranks whose selected GPU has the UUID and rank of its record. */
static size_t count_assigned_ranks(void) {
    size_t assigned_count = 0;
    for (size_t rank_index = 0; rank_index < rank_count; rank_index++)
        if (selections[rank_index].gpu >= 0) {
            const struct gpu_record *record = &records[selections[rank_index].slot];
            assigned_count +=
                record->rank == views[rank_index].rank &&
                strcmp(record->uuid,
                       views[rank_index].list.gpus[selections[rank_index].gpu].uuid) == 0;
        }
    return assigned_count;
}

static void test_assigns_every_gpu_once(void) {
    const char *visible[] = {"0 1 2", "012 012 012", "2 0 1", "210 102 021", "012 0 1", "01 12 0"};
    for (size_t i = 0; i < COUNT_OF(visible); i++) {
        run_matching(visible[i], false, 3);
        CHECK(record_count == 3 && count_assigned_ranks() == 3);
        CHECK(strcmp(records[0].pci, records[1].pci) < 0 &&
              strcmp(records[1].pci, records[2].pci) < 0);
    }
}

static void test_shares_gpus_only_if_allowed(void) {
    run_matching("01 01 01 01 -", false, 0);
    CHECK(record_count == 2 && count_assigned_ranks() == 2 && selections[2].slot < 0 &&
          records[0].sharing_rank_count == 1);
    run_matching("01 01 01 01 -", true, 0);
    CHECK(record_count == 4 && count_assigned_ranks() == 4 && selections[4].slot < 0);
    CHECK(records[0].sharing_rank_count == 2 && records[3].sharing_rank_count == 2);
}

static void test_records_status_of_unassigned_gpus(void) {
    run_matching("012 012", false, 0);
    CHECK(record_count == 3 && records[2].status == STATUS_UNMEASURED && records[2].rank < 0);
    run_matching("012 012 012 012", false, 4);
    CHECK(record_count == 4 && records[3].status == STATUS_MISSING &&
          strstr(records[3].reason, "3 of 4"));
    run_matching("0 ! 2", false, 3);
    CHECK(record_count == 3 && records[2].status == STATUS_MISSING && !records[2].uuid[0]);
    run_matching("0 x", false, 0);
    CHECK(record_count == 2 && records[1].status == STATUS_ERROR);
    run_matching("01 x", false, 2);
    CHECK(record_count == 2 && records[1].status == STATUS_ERROR && records[1].uuid[0]);
    run_matching("0c 0c 0c", false, 3);
    CHECK(record_count == 3 && records[1].status == STATUS_UNMEASURED &&
          strstr(records[2].reason, "1 of 3"));
    run_matching("0c !", false, 2);
    CHECK(record_count == 2 && records[1].status == STATUS_MISSING);
    run_matching("!c !c", false, 0);
    CHECK(record_count == 1 && records[0].status == STATUS_UNMEASURED && selections[0].slot < 0);
    run_matching("- -", false, 0);
    CHECK(record_count == 1 && records[0].status == STATUS_MISSING && selections[0].slot == 0);
    CHECK(selections[0].gpu < 0 && selections[1].slot < 0);
}

/* Each random visibility graph contains a permutation, so a perfect matching exists. */
static void test_finds_perfect_matching(void) {
    unsigned seed = 7;
    size_t incomplete_count = 0;
    for (int trial = 0; trial < 500; trial++) {
        char visible[128], *end = visible;
        int shift = rand_r(&seed) % RANKS_MAX;
        for (int rank = 0; rank < RANKS_MAX; rank++, *end++ = ' ')
            for (int gpu = 0; gpu < RANKS_MAX; gpu++)
                if (gpu == (3 * rank + shift) % RANKS_MAX || rand_r(&seed) % 4 == 0)
                    *end++ = (char)('0' + gpu);
        end[-1] = '\0';
        run_matching(visible, false, 0);
        incomplete_count += record_count != RANKS_MAX || count_assigned_ranks() != RANKS_MAX;
    }
    CHECK(incomplete_count == 0);
}

int main(void) {
    test_assigns_every_gpu_once();
    test_shares_gpus_only_if_allowed();
    test_records_status_of_unassigned_gpus();
    test_finds_perfect_matching();
    return check_report_results();
}
