/* Builds an HDF5 file with netCDF-4's conventions in memory, so that a full disk or a missing lock
 * cannot interrupt the library. The first error is stored, and h5_writer_finish reports it. */
#pragma once

#include "file/h5.h"
#include "model/columns.h"

struct h5_writer;
struct h5_axis; /* a dimension scale, owned by its writer */

struct h5_variable {
    const char *name;
    hid_t type; /* native; or H5T_C_S1 for an array of `const char *` */
    const void *data;
    const char *units;                 /* or nullptr */
    const struct meanings *meanings;   /* or nullptr */
    struct h5_axis *axes[H5_RANK_MAX]; /* the unused ones are nullptr */
    bool is_single_chunk;              /* stores it as one chunk without filters */
};

/* The arguments after `values` are its axes. */
#define H5_VARIABLE(dataset, element, values, ...)                                                 \
    ((struct h5_variable){                                                                         \
        .name = (dataset), .type = (element), .data = (values), .axes = {__VA_ARGS__}})

/* The file's buffer grows in increments of `growth` bytes. */
struct h5_writer *h5_writer_new(size_t growth);

/* Frees the writer and returns the file's `*size` bytes, which the caller frees; nullptr on
 * failure. */
[[nodiscard]] void *h5_writer_finish(struct h5_writer *writer, size_t *size, struct error *err);

hid_t h5_get_root(const struct h5_writer *writer);

/* The caller closes it. */
hid_t h5_write_group(struct h5_writer *writer, hid_t parent, const char *name);

/* Writes `labels`, which has no axes of its own, as a dimension scale. */
struct h5_axis *h5_write_axis(struct h5_writer *writer, hid_t group, struct h5_variable labels,
                              size_t length);

/* An axis whose labels count from 0. */
struct h5_axis *h5_write_index_axis(struct h5_writer *writer, hid_t group, const char *name,
                                    size_t length);
size_t h5_get_axis_length(const struct h5_axis *axis);

/* A variable whose `data` is nullptr is omitted. */
void h5_write_variable(struct h5_writer *writer, hid_t group, struct h5_variable variable);

void h5_write_string_attribute(struct h5_writer *writer, hid_t object, const char *name,
                               const char *attribute_value);
void h5_write_int_attribute(struct h5_writer *writer, hid_t object, const char *name,
                            int32_t number);
