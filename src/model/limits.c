/* The theoretical peak rates of links and memory, from the hardware's inventory. */
#include "model/limits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "model/modes.h"

/* An upper bound for a GPU cache of unknown size. */
constexpr uint64_t CACHE_BYTES_MAX = 128 * MIB;

double limits_get_pcie_rate(int generation, int width) {
    /* GT/s times the coding efficiency: 8b/10b, then 128b/130b, then 242 bytes of a 256-byte flit.
     */
    static const double lane_gigabits[] = {2.5 * 8 / 10,     5.0 * 8 / 10,     8.0 * 128 / 130,
                                           16.0 * 128 / 130, 32.0 * 128 / 130, 64.0 * 242 / 256,
                                           128.0 * 242 / 256};
    if (generation < 1 || generation > (int)COUNT_OF(lane_gigabits) || width < 1 || width > 32)
        return NAN;
    return lane_gigabits[generation - 1] * width / 8;
}

/* For files that do not name the host link. These machines report a PCIe link, but their data takes
 * NVLink or never leaves the chip. */
static bool is_known_to_bypass_pcie(const struct gpu_record *gpu) {
    static const char *const models[] = {"GH200", "GB200", "GB300", "GB10",
                                         "Orin",  "Thor",  "Tegra"};
    static const char *const hosts[] = {"Grace", "POWER8", "POWER9"};
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (strcasestr(gpu->model, models[i]))
            return true;
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        if (strcasestr(gpu->cpu_model, hosts[i]))
            return true;
    return false;
}

static bool uses_pcie(const struct gpu_record *gpu) {
    return gpu->host_link == LINK_PCIE ||
           (gpu->host_link == LINK_UNKNOWN && !is_known_to_bypass_pcie(gpu));
}

size_t limits_count_host_hops(const struct gpu_record *gpu) {
    return !uses_pcie(gpu) ? 0 : gpu->path.hop_count > 1 ? (size_t)gpu->path.hop_count : 1;
}

/* Platforms attach a card by as little as a quarter of its rate: AWS G5 and G6 use 8 of 16 lanes,
 * and a host may be a generation older. Anything less is a fault, whatever the port supports. */
constexpr double MIN_DESIGN_LINK_RATIO = 0.24;

bool limits_is_link_capped_by_hidden_port(const struct gpu_record *gpu) {
    const struct telemetry *link = &gpu->telemetry;
    double ratio = limits_get_pcie_rate(link->link_gen, link->link_width) /
                   limits_get_pcie_rate(link->link_gen_max, link->link_width_max);
    return uses_pcie(gpu) && gpu->path.hop_count == 1 && gpu->path.is_complete != 1 &&
           ratio >= MIN_DESIGN_LINK_RATIO && ratio < 1;
}

struct pcie_hop limits_get_host_hop(const struct gpu_record *gpu, size_t hop_index) {
    const struct telemetry *telemetry = &gpu->telemetry;
    struct pcie_hop hop =
        hop_index ? gpu->path.hops[hop_index] : (struct pcie_hop){"",
                                                                  telemetry->link_gen,
                                                                  telemetry->link_width,
                                                                  telemetry->link_gen_max,
                                                                  telemetry->link_width_max,
                                                                  -1};
    bool is_capped = limits_is_link_capped_by_hidden_port(gpu);
    hop.gen_max = is_capped || hop.gen > hop.gen_max ? hop.gen : hop.gen_max;
    hop.width_max = is_capped || hop.width > hop.width_max ? hop.width : hop.width_max;
    return hop;
}

struct pcie_hop limits_get_slowest_hop(const struct gpu_record *gpu) {
    struct pcie_hop slowest = {0};
    for (size_t i = 0; i < limits_count_host_hops(gpu); i++) {
        struct pcie_hop hop = limits_get_host_hop(gpu, i);
        if (!i || limits_get_pcie_rate(hop.gen_max, hop.width_max) <
                      limits_get_pcie_rate(slowest.gen_max, slowest.width_max))
            slowest = hop;
    }
    return slowest;
}

double limits_get_host_link_rate(const struct gpu_record *gpu) {
    struct pcie_hop slowest = limits_get_slowest_hop(gpu);
    if (gpu->host_link == LINK_NVLINK && gpu->nvlinks.c2c_rate > 0)
        return gpu->nvlinks.c2c_rate;
    return limits_get_pcie_rate(slowest.gen_max, slowest.width_max);
}

static int32_t count_nvlinks(const struct gpu_record *gpu, enum far_end far_end, const char *pci) {
    int32_t count = 0;
    for (const struct nvlink *link = gpu->nvlinks.links;
         link < gpu->nvlinks.links + gpu->nvlinks.count; link++)
        count += link->up == 1 && link->far_end == (int32_t)far_end &&
                 (!pci || (*pci && !strcasecmp(link->far_pci, pci)));
    return count;
}

int32_t limits_count_nvlinks(const struct gpu_record *first, const struct gpu_record *second) {
    if (first->nvlinks.count <= 0 || second->nvlinks.count <= 0)
        return 0;
    int32_t first_value = count_nvlinks(first, FAR_SWITCH, nullptr),
            second_value = count_nvlinks(second, FAR_SWITCH, nullptr);
    return count_nvlinks(first, FAR_GPU, second->pci) +
           (first_value < second_value ? first_value : second_value);
}

double limits_get_nvlink_rate(const struct gpu_record *gpu) {
    int32_t up_count = 0;
    for (int32_t i = 0; i < gpu->nvlinks.count; i++)
        up_count += gpu->nvlinks.links[i].up == 1 && gpu->nvlinks.links[i].far_end != FAR_CPU;
    return gpu->nvlinks.rate > 0 ? up_count * gpu->nvlinks.rate : 0;
}

static double get_pair_limit(const struct gpu_record *first, const struct gpu_record *second,
                             enum link link) {
    if (link == LINK_NVLINK && limits_count_nvlinks(first, second) && first->nvlinks.rate > 0)
        return limits_count_nvlinks(first, second) * first->nvlinks.rate;
    double first_value = limits_get_host_link_rate(first),
           second_value = limits_get_host_link_rate(second);
    if (link != LINK_PCIE || !uses_pcie(first) || !uses_pcie(second) ||
        isnan(first_value + second_value))
        return NAN;
    struct pcie_hop a = limits_get_host_hop(first, 0), b = limits_get_host_hop(second, 0);
    /* Two GPUs under one switch do not cross its uplink. */
    for (int i = 1; i < first->path.hop_count; i++)
        if (*first->path.hops[i].pci && !strcmp(first->path.hops[i].pci, second->path.hops[1].pci))
            return fmin(limits_get_pcie_rate(a.gen_max, a.width_max),
                        limits_get_pcie_rate(b.gen_max, b.width_max));
    return fmin(first_value, second_value);
}

static void set_pair_limits(const struct survey *survey, struct series *series) {
    for (size_t measurement = 0; measurement < series_count_measurements(series); measurement++) {
        struct subject subject = series_get_key(series, measurement).subject;
        int32_t partner = series_get_partner(series, subject);
        if (partner >= 0 && series->status[measurement] == STATUS_OK)
            series_set_aux(series, AUX_LIMIT, measurement,
                           (float)get_pair_limit(&survey->gpus[subject.gpu_index],
                                                 &survey->gpus[partner],
                                                 series_get_link(series, measurement)));
    }
}

double limits_get_memory_rate(const struct gpu_record *gpu) {
    bool is_mig_slice = gpu->mig_profile[0] || strstr(gpu->model, "MIG");
    return !is_mig_slice && gpu->memory_peak > 0 ? gpu->memory_peak : NAN;
}

/* Write-combined memory that the host caches is cache-resident where pageable memory would be. */
static void flag_cached_write_combined(const struct mode *mode, const struct gpu_record *gpu,
                                       struct series *series, size_t measurement) {
    struct mode pageable_mode = *mode;
    pageable_mode.source = MEMORY_PAGEABLE;
    if (series_get_median(series, measurement) > UNCACHED_RATE_MAX &&
        mode_is_cache_resident(&pageable_mode, series->sizes[measurement % series->size_count], 0,
                               gpu->cpu_cache_bytes > 0 ? (uint64_t)gpu->cpu_cache_bytes : 0))
        series_set_aux(series, AUX_CACHE_RESIDENT, measurement, 1);
}

static void flag_cache_resident(const struct mode *mode, const struct gpu_record *gpu,
                                struct series *series, size_t measurement) {
    if (mode->source == MEMORY_COMBINED)
        flag_cached_write_combined(mode, gpu, series, measurement);
    int64_t cache_bytes =
        mode->path == PATH_DEVICE_MEMORY ? gpu->cache_bytes : gpu->cpu_cache_bytes;
    if (cache_bytes <= 0 || !isnan(series_get_aux(series, AUX_CACHE_RESIDENT, measurement)))
        return;
    uint64_t size = series->sizes[measurement % series->size_count];
    bool is_resident =
        mode_is_cache_resident(mode, size, (uint64_t)cache_bytes, (uint64_t)cache_bytes);
    series_set_aux(series, AUX_CACHE_RESIDENT, measurement, is_resident ? 1 : 0);
}

bool limits_may_be_cached(const struct mode *mode, const struct series *series,
                          size_t measurement) {
    float flag = series_get_aux(series, AUX_CACHE_RESIDENT, measurement);
    if (!isnan(flag))
        return flag > 0;
    return mode_is_cache_resident(mode, series->sizes[measurement % series->size_count],
                                  CACHE_BYTES_MAX, 0);
}

static double get_path_limit(const struct mode *mode, const struct gpu_record *gpu) {
    /* A round trip's time includes work on the host and the GPU, so no link rate limits it. */
    if (mode->path == PATH_HOST_LINK && mode->counted == 1)
        return limits_get_host_link_rate(gpu);
    return mode->path == PATH_DEVICE_MEMORY ? limits_get_memory_rate(gpu) : NAN;
}

void limits_update_series(const struct survey *survey, struct series *series) {
    free(series->aux_metrics[AUX_LIMIT]);
    series->aux_metrics[AUX_LIMIT] = nullptr;
    const struct mode *mode = mode_find(series->name);
    if (mode && !series->latency && series->target_kind == TARGET_PEER)
        set_pair_limits(survey, series);
    if (!mode || series->latency ||
        (series->target_kind && series->target_kind != TARGET_NUMA_NODE))
        return;
    size_t gpu_measurement_count = series_count_gpu_measurements(series);
    for (size_t gpu_index = 0; gpu_index < series->gpu_count; gpu_index++) {
        float limit = (float)get_path_limit(mode, &survey->gpus[gpu_index]);
        for (size_t measurement = gpu_index * gpu_measurement_count;
             measurement < (gpu_index + 1) * gpu_measurement_count; measurement++) {
            if (mode->path == PATH_DEVICE_MEMORY || mode->path == PATH_HOST_MEMORY)
                flag_cache_resident(mode, &survey->gpus[gpu_index], series, measurement);
            if (mode->path != PATH_DEVICE_MEMORY ||
                !limits_may_be_cached(mode, series, measurement))
                series_set_aux(series, AUX_LIMIT, measurement, limit);
        }
    }
}
