/* Groups and prints the measurements that are missing. */
#include "print/gaps.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "print/sections.h"

enum { GAPS_SHOWN_MAX = 10, NAMES_SHOWN_MAX = 4 };

struct collector {
    gap_vector gaps;
    void *tree;
    struct gap *last;
};

/* GPU faults come before single measurements, then the more severe status first. */
static int compare_gaps(const void *left, const void *right) {
    const struct gap *a = left;
    const struct gap *b = right;
    if (a->is_gpu_fault != b->is_gpu_fault)
        return a->is_gpu_fault ? -1 : 1;
    if (a->status != b->status)
        return a->status > b->status ? -1 : 1;
    return a->reason == b->reason ? 0 : strcmp(a->reason, b->reason);
}

static int compare_gap_pointers(const void *left, const void *right) {
    return compare_gaps(*(struct gap *const *)left, *(struct gap *const *)right);
}

static void insert_index(index_set *set, size_t index) {
    size_t position = set->count;
    while (position && set->items[position - 1] > index)
        position--;
    if (position && set->items[position - 1] == index)
        return;
    VECTOR_PUSH(set, index);
    memmove(set->items + position + 1, set->items + position,
            (set->count - 1 - position) * sizeof *set->items);
    set->items[position] = index;
}

/* Adds the GPU and `key.measurement_count`, which is 0 or 1, to the gap that matches `key`. */
static struct gap *add_to_gap(struct collector *collector, struct gap key, size_t gpu_index) {
    struct gap **found = collector->last && !compare_gaps(collector->last, &key)
                             ? &collector->last
                             : tfind(&key, &collector->tree, compare_gaps);
    if (found) {
        collector->last = *found;
        collector->last->measurement_count += key.measurement_count;
    } else {
        collector->last = memcpy(alloc_zeroed(1, sizeof key), &key, sizeof key);
        tsearch(collector->last, &collector->tree, compare_gaps);
        VECTOR_PUSH(&collector->gaps, collector->last);
    }
    insert_index(&collector->last->gpu_indices, gpu_index);
    return collector->last;
}

static struct gap make_gpu_fault_key(const struct gpu_record *gpu, size_t measurement_count) {
    return (struct gap){.status = (enum status)gpu->status,
                        .reason = gpu->reason,
                        .is_gpu_fault = true,
                        .measurement_count = measurement_count};
}

static void add_series_gaps(struct collector *collector, const struct survey *survey,
                            size_t mode_index, size_t gpu_index) {
    const struct series *series = survey->series[mode_index];
    const struct gpu_record *gpu = &survey->gpus[gpu_index];
    for (size_t measurement = series_get_index(series, subject_from_gpu(gpu_index), 0, 0);
         measurement < series_get_index(series, subject_from_gpu(gpu_index + 1), 0, 0);
         measurement++) {
        struct gap key = {.status = series->status[measurement], .measurement_count = 1};
        if (key.status == STATUS_OK || key.status == STATUS_ABSENT)
            continue;
        key.reason = survey->reasons.strings[series->reason[measurement]];
        bool is_lost_to_fault = gpu->status != STATUS_OK &&
                                (key.status == STATUS_LOST || (int32_t)key.status == gpu->status) &&
                                (!*key.reason || strcmp(key.reason, gpu->reason) == 0);
        struct gap *gap =
            add_to_gap(collector, is_lost_to_fault ? make_gpu_fault_key(gpu, 1) : key, gpu_index);
        insert_index(&gap->mode_indices, mode_index);
    }
}

static void skip_free(void *gap) {
    (void)gap;
}

gap_vector gaps_collect(const struct survey *survey) {
    struct collector collector = {};
    for (size_t gpu_index = 0; gpu_index < survey->gpu_count; gpu_index++) {
        const struct gpu_record *gpu = &survey->gpus[gpu_index];
        if (gpu->status != STATUS_OK)
            add_to_gap(&collector, make_gpu_fault_key(gpu, 0), gpu_index);
        for (size_t mode_index = 0; mode_index < survey->series_count; mode_index++)
            add_series_gaps(&collector, survey, mode_index, gpu_index);
    }
    tdestroy(collector.tree, skip_free);
    VECTOR_SORT(&collector.gaps, compare_gap_pointers);
    return collector.gaps;
}

void gaps_free(gap_vector *gaps) {
    for (size_t i = 0; i < gaps->count; i++) {
        VECTOR_FREE(&gaps->items[i]->gpu_indices);
        VECTOR_FREE(&gaps->items[i]->mode_indices);
        free(gaps->items[i]);
    }
    VECTOR_FREE(gaps);
}

static size_t count_names_shown(size_t count, bool show_all) {
    return show_all || count <= NAMES_SHOWN_MAX + 1 ? count : NAMES_SHOWN_MAX;
}

static void print_omitted_count(FILE *out, size_t count, bool show_all) {
    if (count_names_shown(count, show_all) < count)
        fprintf(out, " and %zu more", count - NAMES_SHOWN_MAX);
}

static void print_gap(FILE *out, const struct survey *survey, const struct gap *gap,
                      bool show_all) {
    fprintf(out, "  %s, %s%s%s\n    on ", status_names[gap->status],
            !gap->is_gpu_fault ? format_count(gap->measurement_count, "result").string
                               : format_count(gap->gpu_indices.count, "GPU").string,
            *gap->reason ? ": " : "", gap->reason);
    if (gap->gpu_indices.count == survey->gpu_count && gap->gpu_indices.count > 1) {
        fputs("every GPU", out);
    } else {
        for (size_t i = 0; i < count_names_shown(gap->gpu_indices.count, show_all); i++)
            fprintf(out, "%s%s", i ? ", " : "",
                    format_gpu_name(survey, gap->gpu_indices.items[i], true).string);
        print_omitted_count(out, gap->gpu_indices.count, show_all);
    }
    for (size_t i = 0; i < count_names_shown(gap->mode_indices.count, show_all); i++)
        fprintf(out, "%s%s", i ? ", " : "\n    in ",
                survey->series[gap->mode_indices.items[i]]->name);
    print_omitted_count(out, gap->mode_indices.count, show_all);
    fputc('\n', out);
}

/* Modes that were skipped on all GPUs, such as peer modes with one GPU, need only one line. */
static bool is_expected_skip(const struct survey *survey, const struct gap *gap) {
    size_t measurement_count = 0;
    for (size_t i = 0; i < gap->mode_indices.count; i++)
        measurement_count += series_count_measurements(survey->series[gap->mode_indices.items[i]]);
    return gap->status == STATUS_SKIPPED && !gap->is_gpu_fault &&
           gap->measurement_count == measurement_count;
}

static void print_expected_skip(FILE *out, const struct survey *survey, const struct gap *gap) {
    fprintf(out, "\nSkipped %s", survey->series[gap->mode_indices.items[0]]->name);
    if (gap->mode_indices.count > 1)
        fprintf(out, " and %s", format_count(gap->mode_indices.count - 1, "more mode").string);
    fprintf(out, "%s%s\n", *gap->reason ? ": " : "", gap->reason);
}

static void print_list(FILE *out, const struct survey *survey, gap_vector gaps, bool show_all) {
    size_t shown_count = show_all || gaps.count <= GAPS_SHOWN_MAX ? gaps.count : GAPS_SHOWN_MAX;
    fputs("\n== Not measured\n", out);
    for (size_t i = 0; i < shown_count; i++)
        print_gap(out, survey, gaps.items[i], show_all);
    if (shown_count < gaps.count)
        fprintf(out, "  and %s; --all lists them\n",
                format_count(gaps.count - shown_count, "other reason").string);
}

void print_gaps(FILE *out, const struct survey *survey, bool show_all) {
    gap_vector gaps = gaps_collect(survey);
    if (gaps.count == 1 && !show_all && is_expected_skip(survey, gaps.items[0]))
        print_expected_skip(out, survey, gaps.items[0]);
    else if (gaps.count)
        print_list(out, survey, gaps, show_all);
    gaps_free(&gaps);
}
