/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Reads the classes.map that `pacer cluster` writes, for the web server modules. The servers'
 * own maps won't do: nginx's ignores letter case, and both give some characters a meaning.
 *
 *	pacer-map 1 unknown 9
 *	7 /docs/a page; $5.html
 *
 * The first line has the format's version and the class of any path that is not listed. Each
 * other line is a class, one space, and a decoded path up to the end of the line. In a path,
 * %XX stands for a byte; only '%' and control characters need it.
 */
#ifndef GPACE_CLASSMAP_H
#define GPACE_CLASSMAP_H

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

struct gp_classmap;

/* Returns NULL, with a message in @error, if the file can't be read or is not a map. */
struct gp_classmap *gp_classmap_load(const char *file, char *error, size_t error_size);
void gp_classmap_free(struct gp_classmap *map);

/* A folder's path that is not listed has the class of its index.html. */
uint32_t gp_classmap_find(const struct gp_classmap *map, const char *path, size_t length);

#pragma GCC visibility pop

#endif
