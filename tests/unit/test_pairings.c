/* Tests the schedule of a node's GPU pairs. */
#include "run/pairings.h"
#include "unit/check.h"

enum { GPU_COUNT_MAX = 40 };

static void test_each_ordered_pair_is_scheduled_once(int gpu_count) {
    int pair_counts[GPU_COUNT_MAX][GPU_COUNT_MAX] = {}, conflict_count = 0, mismatch_count = 0;
    for (int round = 0; round < pairings_count_rounds(gpu_count); round++) {
        int use_counts[GPU_COUNT_MAX] = {};
        for (int slot = 0; slot < gpu_count; slot++) {
            int partner = pairings_get_partner(gpu_count, round, slot);
            if (partner >= 0) {
                pair_counts[slot][partner]++;
                conflict_count += use_counts[slot]++;
                conflict_count += use_counts[partner]++;
            }
        }
    }
    for (int a = 0; a < gpu_count; a++)
        for (int b = 0; b < gpu_count; b++)
            mismatch_count += pair_counts[a][b] != (a != b);
    CHECK(conflict_count == 0 && mismatch_count == 0 &&
          pairings_count_rounds(gpu_count) <= 2 * gpu_count);
}

int main(void) {
    for (int gpu_count = 1; gpu_count <= GPU_COUNT_MAX; gpu_count++)
        test_each_ordered_pair_is_scheduled_once(gpu_count);
    return check_report_results();
}
