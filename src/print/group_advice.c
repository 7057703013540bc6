/* Joins each peer group's lines of advice. */
#include "print/group_advice.h"

#include "print/advice.h"

void advice_store_in_survey(struct survey *survey) {
    struct gpu_partition nodes = gpu_partition_by_node(survey);
    struct gpu_partition groups = gpu_partition_by_group(survey);
    VECTOR_FOR_EACH (text, &survey->group_advice)
        free(*text);
    VECTOR_FREE(&survey->group_advice);
    for (size_t group = 0; group < survey->peer_groups.count; group++) {
        struct gpu_set set = {survey, &nodes, gpu_partition_get(&groups, group)};
        struct advice advice = advice_generate_lines(&set);
        struct string_table lines = {};
        for (size_t i = 0; i < advice.count; i++)
            string_table_add(&lines, advice.lines[i]);
        VECTOR_PUSH(&survey->group_advice, string_table_join(&lines, "\n", SIZE_MAX));
        string_table_free(&lines);
    }
    gpu_partition_free(&groups);
    gpu_partition_free(&nodes);
}
