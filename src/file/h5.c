/* Initializes libhdf5, and formats its errors as one line. */
#include "file/h5.h"

#include <stdio.h>

void h5_initialize(void) {
    /* The library's exit handler can crash or loop after a damaged file, and has nothing to save.
     */
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

static herr_t store_first_error(unsigned depth, const H5E_error2_t *entry, void *data) {
    (void)depth;
    /* HDF5's errors from a plug-in search do not name the missing filter. */
    if (entry->maj_num == H5E_PLUGIN || !entry->desc)
        return 0;
    error_set(data, "%s", entry->desc);
    return 1;
}

struct error h5_get_error(void) {
    struct error cause = {"no cause given"};
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, store_first_error, &cause);
    return cause;
}

hid_t h5_create_string_type(void) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, H5T_VARIABLE);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

hid_t h5_create_transfer_list(void) {
    /* By default, each array that needs converting has a megabyte allocated and cleared for it. */
    hid_t transfer = H5Pcreate(H5P_DATASET_XFER);
    H5Pset_buffer(transfer, 32 << 10, nullptr, nullptr);
    return transfer;
}

struct h5_name h5_join_name(const char *prefix, const char *name) {
    struct h5_name joined;
    snprintf(joined.string, sizeof joined.string, "%.47s%.47s", prefix, name);
    return joined;
}

void h5_free_strings(string_vector *strings) {
    VECTOR_FOR_EACH (string, strings)
        free(*string);
    VECTOR_FREE(strings);
}
