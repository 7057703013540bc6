#!/usr/bin/env bash
# Prints the percentage of the lines of src/gpu that run without a GPU, by gcov, and fails under 85%.
# One simulated survey and four unit tests are run, so this is a lower bound for the test suite.
set -euo pipefail
cd -- "${BWSURVEY_BUILD:-$(dirname -- "${BASH_SOURCE[0]}")/../../build}"
find tests/gpu -name '*.gcda' -delete
for unit_test in host_side pcie nic nccl_log; do
    "tests/gpu/test_$unit_test"
done
printf '%s\n' "a h100 uplink=4x8" "a h100 nopeer" "a h100 corrupt=device_read fatal=peer_all_to_one xid=48" \
    "b mig" "b mig" "c gh200" "c gh200 missing" "d dgx1" >coverage.txt
BWSURVEY_SIM=coverage.txt mpirun --allow-run-as-root --oversubscribe -n "$(wc -l <coverage.txt)" \
    ./bwsurvey-counted run --brief --force -o coverage.h5 2>/dev/null || (($? == 1))
# A file that is in two programs counts once, with the higher of its two percentages.
find tests/gpu -path '*/src/gpu/*.gcno' -exec gcov --no-output {} \; | awk -F "[':% ]" '
    /^File/ { file = match($0, /src\/gpu\/[a-z_]*\.c/) ? substr($0, RSTART, RLENGTH) : "" }
    /^Lines/ && file && $3 >= percent[file] { percent[file] = $3; count[file] = $NF }
    /^Lines/ { file = "" }
    END {
        for (file in percent) {
            printf "%5.1f%% of %3d  %s\n", percent[file], count[file], file
            executed += percent[file] * count[file]; lines += count[file]
        }
        printf "%5.1f%% of %d lines in total\n", executed / lines, lines
        exit executed / lines < 85
    }'
