/* Wraps dlopen and dlsym, so that the product loads the simulated libraries and never those of the
 * real machine. */
#include <dlfcn.h>

#include "base/vector.h"
#include "gpu/nccl_calls.h"
#include "network.h"

WRAP(dlopen);
WRAP(dlsym);

struct symbol {
    const char *library, *name;
    void *function;
};
static VECTOR(struct symbol) symbols;

void sim_export_symbol(const char *library, const char *name, void *function) {
    VECTOR_PUSH(&symbols, (struct symbol){library, name, function});
}

/* A library's handle is a pointer to its first symbol. */
void *__wrap_dlopen(const char *file, int flags) {
    (void)flags;
    if (strcmp(file, NCCL_LIBRARY) == 0 && sim_find_node_fault(sim.local_gpu, FAULT_NONCCL))
        return nullptr;
    VECTOR_FOR_EACH (symbol, &symbols)
        if (strcmp(symbol->library, file) == 0)
            return symbol;
    return nullptr;
}

void *__wrap_dlsym(void *handle, const char *name) {
    const struct symbol *first = handle;
    VECTOR_FOR_EACH (symbol, &symbols)
        if (strcmp(symbol->name, name) == 0 && strcmp(symbol->library, first->library) == 0)
            return symbol->function;
    return nullptr;
}
