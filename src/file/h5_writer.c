/* Creates the datasets, dimension scales and attributes of a file in memory. */
#include "file/h5_writer.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

constexpr size_t COMPACT_BYTES_MAX = 32 << 10;
constexpr size_t CHUNK_BYTES = 256 << 10;
/* Keeps a group's links in its object header, so that one read finds them all. */
constexpr unsigned LINKS_IN_HEADER = 64;

/* An entry of a scale's REFERENCE_LIST, as HDF5's Dimension Scale Specification lays it out. */
struct attachment {
    hobj_ref_t dataset;
    int32_t dimension;
};

struct h5_axis {
    hid_t dataset;
    hobj_ref_t reference;
    hsize_t length;
    VECTOR(struct attachment) attached;
    struct h5_axis *next;
};

struct h5_writer {
    hid_t file, scalar, string_type, references, attachment, compact, group_creation, transfer;
    struct h5_axis *axes;
    void *bytes;
    bool has_failed;
    struct error error;
};

static hid_t check_result(struct h5_writer *writer, hid_t result) {
    if (result < 0 && !writer->has_failed) {
        writer->has_failed = true;
        writer->error = h5_get_error();
    }
    return result;
}

/* These file image callbacks take ownership of the closed file's buffer without a copy. */
static void *resize_image(void *bytes, size_t size, H5FD_file_image_op_t operation, void *writer) {
    (void)operation, (void)writer;
    return realloc(bytes, size);
}

static herr_t take_image(void *bytes, H5FD_file_image_op_t operation, void *writer) {
    if (operation == H5FD_FILE_IMAGE_OP_FILE_CLOSE)
        ((struct h5_writer *)writer)->bytes = bytes;
    return 0;
}

static void *copy_user_data(void *writer) {
    return writer;
}

static herr_t free_user_data(void *writer) {
    (void)writer;
    return 0;
}

/* netCDF lists variables and groups in the order of their creation. */
static hid_t create_group_list(hid_t class) {
    hid_t creation = H5Pcreate(class);
    H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    H5Pset_link_phase_change(creation, LINKS_IN_HEADER, LINKS_IN_HEADER);
    H5Pset_est_link_info(creation, 16, 12);
    H5Pset_obj_track_times(creation, false);
    return creation;
}

static hid_t create_file(struct h5_writer *writer, size_t growth) {
    H5FD_file_image_callbacks_t callbacks = {.image_realloc = resize_image,
                                             .image_free = take_image,
                                             .udata_copy = copy_user_data,
                                             .udata_free = free_user_data,
                                             .udata = writer};
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    check_result(writer, H5Pset_fapl_core(access, growth, false));
    check_result(writer, H5Pset_file_image_callbacks(access, &callbacks));
    /* The oldest format with a checksum on every header and chunk index. */
    check_result(writer, H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));
    hid_t creation = create_group_list(H5P_FILE_CREATE);
    /* HDF5 first tries to open the file name, so this name must not exist. */
    hid_t file =
        check_result(writer, H5Fcreate("/dev/null/survey", H5F_ACC_TRUNC, creation, access));
    H5Pclose(creation);
    H5Pclose(access);
    return file;
}

static hid_t create_dataset_list(H5D_layout_t layout) {
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    H5Pset_layout(creation, layout);
    H5Pset_obj_track_times(creation, false);
    return creation;
}

struct h5_writer *h5_writer_new(size_t growth) {
    h5_initialize();
    struct h5_writer *writer = alloc_zeroed(1, sizeof *writer);
    writer->file = create_file(writer, growth);
    writer->scalar = H5Screate(H5S_SCALAR);
    writer->transfer = h5_create_transfer_list();
    writer->string_type = h5_create_string_type();
    writer->references = H5Tvlen_create(H5T_STD_REF_OBJ);
    writer->attachment = H5Tcreate(H5T_COMPOUND, sizeof(struct attachment));
    H5Tinsert(writer->attachment, "dataset", offsetof(struct attachment, dataset), H5T_STD_REF_OBJ);
    H5Tinsert(writer->attachment, "dimension", offsetof(struct attachment, dimension),
              H5T_NATIVE_INT32);
    writer->compact = create_dataset_list(H5D_COMPACT);
    writer->group_creation = create_group_list(H5P_GROUP_CREATE);
    return writer;
}

hid_t h5_get_root(const struct h5_writer *writer) {
    return writer->file;
}

hid_t h5_write_group(struct h5_writer *writer, hid_t parent, const char *name) {
    return check_result(writer,
                        H5Gcreate2(parent, name, H5P_DEFAULT, writer->group_creation, H5P_DEFAULT));
}

/* A `count` of 0 makes it a scalar. */
static void write_attribute(struct h5_writer *writer, hid_t object, const char *name, hid_t type,
                            hsize_t count, const void *data) {
    hid_t space = count ? H5Screate_simple(1, &count, nullptr) : writer->scalar;
    hid_t attribute =
        check_result(writer, H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT));
    check_result(writer, H5Awrite(attribute, type, data));
    check_result(writer, H5Aclose(attribute));
    if (count)
        H5Sclose(space);
}

void h5_write_string_attribute(struct h5_writer *writer, hid_t object, const char *name,
                               const char *attribute_value) {
    write_attribute(writer, object, name, writer->string_type, 0, &attribute_value);
}

void h5_write_int_attribute(struct h5_writer *writer, hid_t object, const char *name,
                            int32_t number) {
    write_attribute(writer, object, name, H5T_NATIVE_INT32, 0, &number);
}

static void write_fixed_string_attribute(struct h5_writer *writer, hid_t object, const char *name,
                                         const char *attribute_value) {
    hid_t type = H5Tcopy(H5T_C_S1);
    H5Tset_size(type, strlen(attribute_value) + 1);
    write_attribute(writer, object, name, type, 0, attribute_value);
    H5Tclose(type);
}

/* The CF conventions require flag_values in the variable's own type. */
static void write_meanings(struct h5_writer *writer, hid_t dataset,
                           const struct h5_variable *variable) {
    size_t count = variable->meanings->count;
    int64_t *values = alloc_zeroed(count, sizeof *values);
    char *names = string_format("%s", variable->meanings->names[0]);
    for (size_t i = 1; i < count; i++) {
        char *extended = string_format("%s %s", names, variable->meanings->names[i]);
        free(names);
        names = extended;
        values[i] = (int64_t)i;
    }
    check_result(writer,
                 H5Tconvert(H5T_NATIVE_INT64, variable->type, count, values, nullptr, H5P_DEFAULT));
    write_attribute(writer, dataset, "flag_values", variable->type, count, values);
    h5_write_string_attribute(writer, dataset, "flag_meanings", names);
    free(names);
    free(values);
}

/* Chunks are split along the leading axes, and nearly equal, since the last is stored in full. */
static hid_t create_chunked_list(int rank, const hsize_t *shape, size_t bytes) {
    hsize_t chunk[H5_RANK_MAX];
    hsize_t chunk_count = (bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
    for (int i = 0; i < rank; i++) {
        chunk[i] = (shape[i] + chunk_count - 1) / chunk_count;
        chunk_count = (chunk_count + shape[i] - 1) / shape[i];
    }
    hid_t creation = create_dataset_list(H5D_CHUNKED);
    H5Pset_chunk(creation, rank, chunk);
    H5Pset_fletcher32(creation);
    return creation;
}

/* Every number has a checksum: a small array that of its object header, a large one those of its
 * chunks. HDF5 has none for variable-length strings; see checksum.h. */
static hid_t choose_layout(struct h5_writer *writer, hid_t type, int rank, const hsize_t *shape) {
    size_t bytes = H5Tget_size(type);
    for (int i = 0; i < rank; i++)
        bytes *= shape[i];
    if (bytes && bytes <= COMPACT_BYTES_MAX / (type == writer->string_type ? 2 : 1))
        return writer->compact;
    return bytes && type != writer->string_type ? create_chunked_list(rank, shape, bytes)
                                                : create_dataset_list(H5D_CONTIGUOUS);
}

static hid_t write_dataset(struct h5_writer *writer, hid_t group,
                           const struct h5_variable *variable, int rank, const hsize_t *shape,
                           hobj_ref_t *reference) {
    hid_t type = variable->type == H5T_C_S1 ? writer->string_type : variable->type;
    hid_t space = H5Screate_simple(rank, shape, nullptr);
    hid_t creation = variable->is_single_chunk ? create_dataset_list(H5D_CHUNKED)
                                               : choose_layout(writer, type, rank, shape);
    if (variable->is_single_chunk)
        H5Pset_chunk(creation, rank, shape);
    hid_t dataset = check_result(
        writer, H5Dcreate2(group, variable->name, type, space, H5P_DEFAULT, creation, H5P_DEFAULT));
    if (H5Sget_simple_extent_npoints(space) > 0)
        check_result(writer,
                     H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, writer->transfer, variable->data));
    if (variable->is_single_chunk) /* so that the chunk can be read as stored */
        check_result(writer, H5Dflush(dataset));
    check_result(writer, H5Rcreate(reference, dataset, ".", H5R_OBJECT, -1));
    if (variable->units)
        h5_write_string_attribute(writer, dataset, "units", variable->units);
    if (variable->meanings)
        write_meanings(writer, dataset, variable);
    if (creation != writer->compact)
        H5Pclose(creation);
    H5Sclose(space);
    return dataset;
}

struct h5_axis *h5_write_axis(struct h5_writer *writer, hid_t group, struct h5_variable labels,
                              size_t length) {
    struct h5_axis *axis = alloc_zeroed(1, sizeof *axis);
    *axis = (struct h5_axis){.length = length, .next = writer->axes};
    axis->dataset = write_dataset(writer, group, &labels, 1, &axis->length, &axis->reference);
    write_fixed_string_attribute(writer, axis->dataset, "CLASS", "DIMENSION_SCALE");
    write_fixed_string_attribute(writer, axis->dataset, "NAME", labels.name);
    return writer->axes = axis;
}

struct h5_axis *h5_write_index_axis(struct h5_writer *writer, hid_t group, const char *name,
                                    size_t length) {
    int32_t *indices = alloc_zeroed(length, sizeof *indices);
    for (size_t i = 0; i < length; i++)
        indices[i] = (int32_t)i;
    struct h5_axis *axis =
        h5_write_axis(writer, group, H5_VARIABLE(name, H5T_NATIVE_INT32, indices), length);
    free(indices);
    return axis;
}

size_t h5_get_axis_length(const struct h5_axis *axis) {
    return axis->length;
}

/* H5DSattach_scale rewrites the scale's whole list for each variable, which is quadratic. Here each
 * list is written once, by close_axes. */
void h5_write_variable(struct h5_writer *writer, hid_t group, struct h5_variable variable) {
    hsize_t shape[H5_RANK_MAX];
    hvl_t scales[H5_RANK_MAX];
    int rank = 0;
    if (!variable.data)
        return;
    for (; rank < H5_RANK_MAX && variable.axes[rank]; rank++) {
        shape[rank] = variable.axes[rank]->length;
        scales[rank] = (hvl_t){1, &variable.axes[rank]->reference};
    }
    hobj_ref_t reference = 0;
    hid_t dataset = write_dataset(writer, group, &variable, rank, shape, &reference);
    write_attribute(writer, dataset, "DIMENSION_LIST", writer->references, (hsize_t)rank, scales);
    check_result(writer, H5Dclose(dataset));
    for (int i = 0; i < rank; i++) {
        struct h5_axis *axis = variable.axes[i];
        struct attachment *entry = VECTOR_PUSH(&axis->attached, (struct attachment){});
        /* The struct's padding is written to the file too. */
        memset(entry, 0, sizeof *entry);
        entry->dataset = reference;
        entry->dimension = i;
    }
}

static void close_axes(struct h5_writer *writer) {
    while (writer->axes) {
        struct h5_axis *axis = writer->axes;
        if (axis->attached.count)
            write_attribute(writer, axis->dataset, "REFERENCE_LIST", writer->attachment,
                            axis->attached.count, axis->attached.items);
        check_result(writer, H5Dclose(axis->dataset));
        writer->axes = axis->next;
        VECTOR_FREE(&axis->attached);
        free(axis);
    }
}

void *h5_writer_finish(struct h5_writer *writer, size_t *size, struct error *err) {
    close_axes(writer);
    check_result(writer, H5Fflush(writer->file, H5F_SCOPE_LOCAL));
    *size = (size_t)check_result(writer, H5Fget_file_image(writer->file, nullptr, 0));
    check_result(writer, H5Fclose(writer->file));
    hid_t ids[] = {writer->scalar,  writer->string_type,    writer->references, writer->attachment,
                   writer->compact, writer->group_creation, writer->transfer};
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        H5Idec_ref(ids[i]);
    void *bytes = writer->bytes;
    if (writer->has_failed || !bytes) {
        error_set(err, "HDF5 could not build the file: %s", writer->error.message);
        free(bytes);
        bytes = nullptr;
    }
    free(writer);
    return bytes;
}
