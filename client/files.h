/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Small files, by their names in UTF-8. These return 0, or one of libuv's errors. */
#ifndef CLIENT_FILES_H
#define CLIENT_FILES_H

#include "text.h"

/* A longer one is UV_EFBIG. */
int file_read(const char *path, size_t most, struct text *text);
/* All or nothing, and for this user alone. It makes any folders that are missing. */
int file_write(const char *path, const char *text);
int file_remove(const char *path);

#endif
