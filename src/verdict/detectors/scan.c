/* Detects a region of device memory that stayed slow when device_scan remeasured it. */
#include "verdict/detectors/scan.h"

#include "base/string_util.h"

/* On a healthy H200, regions of 1 GiB were read at 0.96 of the fastest one's rate or more. */
constexpr double REGION_WARN_RATIO = 0.9;

void scan_detect_slow_regions(struct evaluation *evaluation) {
    const struct series *series = survey_find_series(evaluation->survey, "device_scan");
    for (size_t i = 0; series && i < series_count_measurements(series); i++) {
        double ratio = series_get_aux(series, AUX_SLOW_REGION_RATIO, i);
        if (series->status[i] != STATUS_OK || !(ratio < REGION_WARN_RATIO))
            continue;
        double median = series_get_median(series, i);
        double offset_gib = series_get_aux(series, AUX_SLOW_REGION_OFFSET, i) / (double)GIB;
        struct evidence evidence = {EVIDENCE_SLOW_REGION,
                                    ratio < GROSS_LOSS_RATIO ? SEVERITY_FAIL : SEVERITY_WARN,
                                    .values = {ratio * median, median, offset_gib}};
        size_t gpu_index = series_get_key(series, i).subject.gpu_index;
        string_table_add(&evaluation_report(evaluation, gpu_index, evidence)->modes, series->name);
    }
}
