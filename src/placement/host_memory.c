/* Reads the memory limits of the cgroup, Slurm and the kernel. */
#include "placement/host_memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "base/string_util.h"

/* The host memory that a rank and its worker's CUDA context use besides the buffers. */
constexpr uint64_t RANK_OVERHEAD_BYTES = 384 * MIB;

static uint64_t get_minimum(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* Returns `unit` times the number that follows `label` in the file, or UINT64_MAX. Frees `path`. */
static uint64_t read_limit(char *path, const char *label, uint64_t unit) {
    uint64_t limit = UINT64_MAX, value = 0;
    char line[256];
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0 &&
            sscanf(line + strlen(label), "%" SCNu64, &value) == 1)
            limit = value * unit;
    if (file)
        fclose(file);
    free(path);
    return limit;
}

/* Returns the lowest limit of `cgroup` and its ancestors. Overwrites `cgroup`. */
static uint64_t read_cgroup_limit(const char *root, char *cgroup, bool is_cgroup_v2) {
    uint64_t limit = UINT64_MAX;
    for (char *end = strchr(cgroup, '\0'); end; end = strrchr(cgroup, '/')) {
        *end = '\0';
        char *path = is_cgroup_v2 ? string_format("%s/sys/fs/cgroup%s/memory.max", root, cgroup)
                                  : string_format("%s/sys/fs/cgroup/memory%s/memory.limit_in_bytes",
                                                  root, cgroup);
        limit = get_minimum(limit, read_limit(path, "", 1));
    }
    return limit;
}

uint64_t host_memory_get_available(const char *root) {
    uint64_t limit = read_limit(string_format("%s/proc/meminfo", root), "MemAvailable:", KIB);
    char line[4096], *path = string_format("%s/proc/self/cgroup", root);
    FILE *file = fopen(path, "r");
    while (file && fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        bool is_cgroup_v2 = strncmp(line, "0::", 3) == 0;
        if ((is_cgroup_v2 || strstr(line, ":memory:")) && strchr(line, '/'))
            limit = get_minimum(limit, read_cgroup_limit(root, strchr(line, '/'), is_cgroup_v2));
    }
    if (file)
        fclose(file);
    free(path);
    return limit;
}

uint64_t host_memory_get_budget(uint64_t available_bytes, unsigned rank_count) {
    int slurm_limit_mib = environment_get_int("SLURM_MEM_PER_NODE", 0);
    uint64_t rank_bytes =
        (slurm_limit_mib > 0 ? get_minimum(available_bytes, (uint64_t)slurm_limit_mib * MIB)
                             : available_bytes) /
        rank_count;
    return rank_bytes - get_minimum(rank_bytes, RANK_OVERHEAD_BYTES);
}
