#include "gpu/nvml_library.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/alloc.h"

nvmlDevice_t nvml_device;
static void *library;

void *nvml_find_symbol(const char *name) {
    return library ? dlsym(library, name) : nullptr;
}

void nvml_open(const char *pci) {
    library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!NVML(nvmlInitWithFlags, 0) || !NVML(nvmlDeviceGetHandleByPciBusId_v2, pci, &nvml_device))
        library = nullptr;
}

static int64_t get_integer_value(const nvmlFieldValue_t *field) {
    if (field->nvmlReturn != NVML_SUCCESS)
        return -1;
    bool is_64_bit = field->valueType == NVML_VALUE_TYPE_UNSIGNED_LONG ||
                     field->valueType == NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
    return is_64_bit ? (int64_t)field->value.ullVal : field->value.uiVal;
}

int64_t nvml_sum_fields(const unsigned *fields, size_t count, unsigned link) {
    nvmlFieldValue_t *values = alloc_zeroed(count, sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (nvmlFieldValue_t){.fieldId = fields[i], .scopeId = link};
    int64_t sum = -1;
    if (NVML(nvmlDeviceGetFieldValues, nvml_device, (int)count, values))
        for (size_t i = 0; i < count; i++)
            if (get_integer_value(&values[i]) >= 0)
                sum = (sum < 0 ? 0 : sum) + get_integer_value(&values[i]);
    free(values);
    return sum;
}

int64_t nvml_read_field(unsigned field, unsigned link) {
    return nvml_sum_fields(&field, 1, link);
}

void nvml_update_counter(int64_t current_value, int64_t *previous_value, int64_t *growth) {
    if (current_value < 0 || current_value < *previous_value)
        return;
    *growth = *previous_value < 0 ? 0 : *growth + current_value - *previous_value;
    *previous_value = current_value;
}
