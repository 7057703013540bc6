/* Checks each link, shape and type of a file before its data is read. */
#include "file/h5_reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/string_util.h"

constexpr int GROUP_LINKS_MAX = 4096;

static bool set_read_error(const struct h5_group *group, const char *name, struct error *err) {
    return error_set(err, "%s%s is damaged or unreadable: %s", group->path, name,
                     h5_get_error().message);
}

static H5T_conv_ret_t abort_conversion(H5T_conv_except_t exception, hid_t from, hid_t to,
                                       void *value, void *result, void *data) {
    (void)exception, (void)from, (void)to, (void)value, (void)result, (void)data;
    return H5T_CONV_ABORT;
}

static bool set_open_error(struct error *err) {
    struct error cause = h5_get_error();
    if (strstr(cause.message, "signature not found"))
        return error_set(err, "not an HDF5 file");
    if (strstr(cause.message, "truncated file"))
        return error_set(err, "truncated: the file is shorter than its header says; copy it again");
    return error_set(err, "damaged or truncated: %s", cause.message);
}

bool h5_reader_open(struct h5_reader *reader, const char *path, double budget, struct error *err) {
    h5_initialize();
    /* Refused by name in list_link; this also stops a soft link that leads to one. */
    if (H5Lis_registered(H5L_TYPE_EXTERNAL) > 0)
        H5Lunregister(H5L_TYPE_EXTERNAL);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_fclose_degree(access, H5F_CLOSE_STRONG);
#if H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && !H5_VERSION_GE(1, 11, 0))
    H5Pset_file_locking(access, false, true);
#else
    setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
#endif
    *reader = (struct h5_reader){.file = H5Fopen(path, H5F_ACC_RDONLY, access), .budget = budget};
    bool is_open = reader->file >= 0 || set_open_error(err);
    H5Pclose(access);
    if (is_open) {
        reader->rounding = h5_create_transfer_list();
        reader->exact = h5_create_transfer_list();
        H5Pset_type_conv_cb(reader->exact, abort_conversion, nullptr);
    }
    return is_open;
}

void h5_reader_close(struct h5_reader *reader) {
    H5Pclose(reader->rounding);
    H5Pclose(reader->exact);
    H5Fclose(reader->file);
}

bool h5_group_reserve(const struct h5_group *group, const char *name, double bytes,
                      struct error *err) {
    group->reader->budget -= bytes;
    return group->reader->budget >= 0 ||
           error_set(
               err,
               "%s%s declares far more data than a file of this size holds (%.3g GB in memory)",
               group->path, name, bytes / 1e9);
}

struct listing {
    struct h5_group *group;
    struct error *err;
};

static herr_t list_link(hid_t group_id, const char *name, const H5L_info_t *link, void *data) {
    (void)group_id;
    struct listing *listing = data;
    struct h5_group *group = listing->group;
    if (link->type != H5L_TYPE_HARD && link->type != H5L_TYPE_SOFT)
        return !error_set(listing->err,
                          "%s%s is an external link; a survey must be a single self-contained file",
                          group->path, name);
    if (group->names.count == GROUP_LINKS_MAX)
        return !error_set(listing->err, "%s has more than the limit of %d entries", group->path,
                          GROUP_LINKS_MAX);
    VECTOR_PUSH(&group->names, string_format("%s", name));
    return 0;
}

static bool open_and_list(struct h5_group *group, hid_t parent, const char *name,
                          struct error *err) {
    group->id = H5Gopen2(parent, name, H5P_DEFAULT);
    if (group->id < 0)
        return set_read_error(group, "", err);
    herr_t status = H5Literate(group->id, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, list_link,
                               &(struct listing){group, err});
    return status < 0 ? set_read_error(group, "", err) : !status;
}

bool h5_group_open_root(struct h5_group *group, struct h5_reader *reader, struct error *err) {
    *group = (struct h5_group){.reader = reader, .path = string_format("/")};
    return open_and_list(group, reader->file, "/", err);
}

bool h5_group_open(struct h5_group *group, const struct h5_group *parent, const char *name,
                   struct error *err) {
    *group = (struct h5_group){.reader = parent->reader,
                               .path = string_format("%s%s/", parent->path, name)};
    return open_and_list(group, parent->id, name, err);
}

void h5_group_close(struct h5_group *group) {
    if (group->id > 0)
        H5Gclose(group->id);
    h5_free_strings(&group->names);
    free(group->path);
}

bool h5_group_has(const struct h5_group *group, const char *name) {
    for (size_t i = 0; i < group->names.count; i++)
        if (strcmp(group->names.items[i], name) == 0)
            return true;
    return false;
}

static bool may_list_external_files(hid_t dataset_id) {
    const uint64_t external_files = 1 << 7; /* that header message's number in the file format */
#if H5_VERSION_GE(1, 12, 0)
    H5O_native_info_t info;
    herr_t status = H5Oget_native_info(dataset_id, &info, H5O_NATIVE_INFO_HDR);
#else
    H5O_info_t info;
    herr_t status = H5Oget_info2(dataset_id, &info, H5O_INFO_HDR);
#endif
    return status < 0 || info.hdr.mesg.present & external_files;
}

static bool is_stored_internally(hid_t dataset_id) {
    /* A virtual dataset has no storage. This check avoids copying the properties, which is slow. */
    if (H5Dget_storage_size(dataset_id) > 0 && !may_list_external_files(dataset_id))
        return true;
    hid_t creation = H5Dget_create_plist(dataset_id);
    bool is_internal =
        H5Pget_layout(creation) != H5D_VIRTUAL && H5Pget_external_count(creation) <= 0;
    H5Pclose(creation);
    return is_internal;
}

struct shape_string {
    char string[H5_RANK_MAX * 24];
};

static struct shape_string format_shape(struct h5_shape shape) {
    struct shape_string string = {""};
    for (int i = 0; i < shape.rank; i++) {
        size_t length = strlen(string.string);
        snprintf(string.string + length, sizeof string.string - length,
                 shape.lengths[i] == ANY_LENGTH ? "%sany" : "%s%llu", i ? ", " : "",
                 (unsigned long long)shape.lengths[i]);
    }
    return string;
}

static bool check_shape(struct h5_dataset *dataset, struct h5_shape expected, struct error *err) {
    hid_t space = H5Dget_space(dataset->id);
    dataset->shape.rank = H5Sget_simple_extent_ndims(space);
    bool is_valid = dataset->shape.rank == expected.rank &&
                    H5Sget_simple_extent_dims(space, dataset->shape.lengths, nullptr) >= 0;
    H5Sclose(space);
    if (!is_valid)
        return error_set(err, "%s%s has the wrong shape: %d dimensions instead of [%s]",
                         dataset->group->path, dataset->name, dataset->shape.rank,
                         format_shape(expected).string);
    for (int i = 0; i < expected.rank; i++)
        if (expected.lengths[i] != ANY_LENGTH && expected.lengths[i] != dataset->shape.lengths[i])
            return error_set(err, "%s%s has the wrong shape: [%s] instead of [%s]",
                             dataset->group->path, dataset->name,
                             format_shape(dataset->shape).string, format_shape(expected).string);
    return true;
}

bool h5_dataset_open(struct h5_dataset *dataset, const struct h5_group *group, const char *name,
                     struct h5_shape expected, struct error *err) {
    *dataset = (struct h5_dataset){.group = group, .name = name};
    if (!h5_group_has(group, name))
        return error_set(err, "%s%s is missing", group->path, name);
    dataset->id = H5Dopen2(group->id, name, H5P_DEFAULT);
    if (dataset->id < 0)
        return set_read_error(group, name, err);
    /* The order matters: querying a virtual dataset's shape opens its source files. */
    bool is_usable =
        is_stored_internally(dataset->id)
            ? check_shape(dataset, expected, err)
            : error_set(
                  err, "%s%s is in external storage; a survey must be a single self-contained file",
                  group->path, name);
    if (!is_usable)
        h5_dataset_close(dataset);
    return is_usable;
}

void h5_dataset_close(struct h5_dataset *dataset) {
    H5Dclose(dataset->id);
}

static bool is_number(hid_t type) {
    H5T_class_t class = H5Tget_class(type);
    return (class == H5T_INTEGER || class == H5T_FLOAT || class == H5T_ENUM) &&
           H5Tget_size(type) <= sizeof(long double);
}

bool h5_dataset_read(const struct h5_dataset *dataset, hid_t type, void *values,
                     struct error *err) {
    const struct h5_group *group = dataset->group;
    hid_t stored = H5Dget_type(dataset->id);
    bool is_numeric = is_number(stored);
    H5Tclose(stored);
    if (!is_numeric)
        return error_set(err, "%s%s has the wrong type: it must hold numbers", group->path,
                         dataset->name);
    bool is_integer = H5Tget_class(type) == H5T_INTEGER;
    hid_t transfer = is_integer ? group->reader->exact : group->reader->rounding;
    if (H5Dread(dataset->id, type, H5S_ALL, H5S_ALL, transfer, values) >= 0)
        return true;
    set_read_error(group, dataset->name, err);
    if (is_integer && strstr(err->message, "conversion exception"))
        error_set(err, "%s%s holds a fraction or a number out of range", group->path,
                  dataset->name);
    return false;
}

bool h5_group_read_shape(const struct h5_group *group, const char *name, struct h5_shape *shape,
                         struct error *err) {
    struct h5_dataset dataset;
    if (!h5_dataset_open(&dataset, group, name, *shape, err))
        return false;
    *shape = dataset.shape;
    h5_dataset_close(&dataset);
    return true;
}

bool h5_group_read(const struct h5_group *group, const char *name, struct h5_shape shape,
                   hid_t type, void *values, struct error *err) {
    struct h5_dataset dataset;
    if (!h5_dataset_open(&dataset, group, name, shape, err))
        return false;
    bool is_read = h5_dataset_read(&dataset, type, values, err);
    h5_dataset_close(&dataset);
    return is_read;
}

static char *copy_trimmed(const char *raw, size_t length) {
    static const char spaces[] = " \t\r\n";
    for (; length && strchr(spaces, *raw); length--)
        raw++;
    while (length && strchr(spaces, raw[length - 1]))
        length--;
    char *text = memcpy(alloc_zeroed(length + 1, 1), raw, length);
    string_copy_sanitized(text, length + 1, text);
    return text;
}

/* Reads from a dataset or an attribute. The library converts neither between fixed and variable
 * length nor between character sets, so strings are read in the type that they have. */
static bool read_strings(const struct h5_group *group, const char *name, hid_t object, hid_t type,
                         size_t count, string_vector *strings, struct error *err) {
    bool is_variable = H5Tis_variable_str(type) > 0;
    size_t width = is_variable ? sizeof(char *) : H5Tget_size(type);
    if (!h5_group_reserve(group, name, (double)count * (double)(width + 32), err))
        return false;
    void *raw = alloc_zeroed(count, width);
    herr_t status = H5Iget_type(object) == H5I_ATTR
                        ? H5Aread(object, type, raw)
                        : H5Dread(object, type, H5S_ALL, H5S_ALL, group->reader->exact, raw);
    bool is_read = status >= 0 || set_read_error(group, name, err);
    *strings = (string_vector){alloc_zeroed(count, sizeof *strings->items), 0, count};
    for (; is_read && strings->count < count; strings->count++) {
        char *text =
            is_variable ? ((char **)raw)[strings->count] : (char *)raw + strings->count * width;
        strings->items[strings->count] =
            text ? copy_trimmed(text, is_variable ? strlen(text) : strnlen(text, width))
                 : copy_trimmed("", 0);
        if (is_variable)
            H5free_memory(text);
    }
    free(raw);
    return is_read;
}

bool h5_group_read_strings(const struct h5_group *group, const char *name, hsize_t length,
                           size_t max_count, string_vector *strings, struct error *err) {
    return h5_group_read_string_table(group, name, (struct h5_shape){1, {length}}, max_count,
                                      strings, err);
}

bool h5_group_read_string_table(const struct h5_group *group, const char *name,
                                struct h5_shape shape, size_t max_count, string_vector *strings,
                                struct error *err) {
    *strings = (string_vector){};
    struct h5_dataset dataset;
    if (!h5_dataset_open(&dataset, group, name, shape, err))
        return false;
    hsize_t count = dataset.shape.lengths[0] * (shape.rank > 1 ? shape.lengths[1] : 1);
    hid_t type = H5Dget_type(dataset.id);
    bool is_read = true;
    if (count > max_count)
        is_read = error_set(err, "%s%s declares %llu entries; the limit is %zu", group->path, name,
                            (unsigned long long)count, max_count);
    else if (count && H5Tget_class(type) != H5T_STRING)
        is_read =
            error_set(err, "%s%s has the wrong type: it must hold strings", group->path, name);
    else if (count)
        is_read = read_strings(group, name, dataset.id, type, count, strings, err);
    H5Tclose(type);
    h5_dataset_close(&dataset);
    return is_read;
}

static bool read_attribute(const struct h5_group *group, const char *name, hid_t attribute,
                           hid_t type, char **text, struct error *err) {
    if (H5Tget_class(type) == H5T_STRING) {
        string_vector strings = {};
        bool is_read = read_strings(group, name, attribute, type, 1, &strings, err);
        *text = is_read ? strings.items[0] : nullptr;
        free(strings.items);
        return is_read;
    }
    double number = 0;
    if (!is_number(type))
        return true;
    if (H5Aread(attribute, H5T_NATIVE_DOUBLE, &number) < 0)
        return set_read_error(group, name, err);
    *text = string_format("%.15g", number);
    return true;
}

bool h5_group_read_attribute(const struct h5_group *group, const char *name, char **text,
                             struct error *err) {
    *text = nullptr;
    hid_t attribute = H5Aopen(group->id, name, H5P_DEFAULT);
    if (attribute < 0)
        return set_read_error(group, name, err);
    hid_t space = H5Aget_space(attribute);
    hid_t type = H5Aget_type(attribute);
    bool is_read = H5Sget_simple_extent_npoints(space) != 1 ||
                   read_attribute(group, name, attribute, type, text, err);
    H5Tclose(type);
    H5Sclose(space);
    H5Aclose(attribute);
    return is_read;
}

struct attribute_listing {
    string_vector *names;
    size_t max_count;
};

static herr_t list_attribute(hid_t object, const char *name, const H5A_info_t *info, void *data) {
    (void)object, (void)info;
    struct attribute_listing *listing = data;
    string_vector *names = listing->names;
    VECTOR_PUSH(names, string_format("%s", name));
    return names->count > listing->max_count;
}

bool h5_group_list_attributes(const struct h5_group *group, size_t max_count, string_vector *names,
                              struct error *err) {
    *names = (string_vector){};
    herr_t status = H5Aiterate2(group->id, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, list_attribute,
                                &(struct attribute_listing){names, max_count});
    if (status < 0)
        return set_read_error(group, " (its attributes)", err);
    return !status || error_set(err, "more than the limit of %zu root attributes", max_count);
}
