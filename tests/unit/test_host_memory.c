/* Host memory limits, from mock cgroup files. */
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/string_util.h"
#include "placement/host_memory.h"
#include "unit/check.h"

static char root[] = "/tmp/bwsurvey-test-XXXXXX";

static void write_file(const char *name, const char *content) {
    char *path = string_format("%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    if (CHECK(file != nullptr)) {
        fputs(content, file);
        fclose(file);
    }
    free(path);
}

static int remove_entry(const char *path, const struct stat *, int, struct FTW *) {
    return remove(path);
}

int main(void) {
    CHECK(mkdtemp(root) != nullptr);
    write_file("proc/meminfo", "MemTotal: 99999999 kB\nMemAvailable:    8388608 kB\n");
    CHECK(host_memory_get_available(root) == 8 * GIB);

    write_file("proc/self/cgroup", "0::/slurm/job_1/step_0\n");
    write_file("sys/fs/cgroup/slurm/job_1/step_0/memory.max", "max\n");
    write_file("sys/fs/cgroup/slurm/job_1/memory.max", "4294967296\n");
    CHECK(host_memory_get_available(root) == 4 * GIB);

    write_file("proc/self/cgroup", "5:cpuset:/other\n4:memory:/slurm/job_2\n0::/\n");
    write_file("sys/fs/cgroup/memory/slurm/job_2/memory.limit_in_bytes", "2147483648\n");
    CHECK(host_memory_get_available(root) == 2 * GIB);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);

    unsetenv("SLURM_MEM_PER_NODE");
    uint64_t budget = host_memory_get_budget(8 * GIB, 4);
    CHECK(budget > 3 * GIB / 2 && budget < 2 * GIB);
    CHECK(host_memory_get_budget(100 * MIB, 1) == 0);
    setenv("SLURM_MEM_PER_NODE", "8192", 1);
    CHECK(host_memory_get_budget(500 * GIB, 4) == budget);
    return check_report_results();
}
