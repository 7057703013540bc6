/* A worker exits with _exit, which does not flush gcov's counters. */
#include <unistd.h>

void __gcov_dump(void);
__typeof__(_exit) __wrap__exit, __real__exit;

void __wrap__exit(int status) {
    __gcov_dump();
    __real__exit(status);
}
