// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "files.h"

#include <stdlib.h>
#include <string.h>
#include <uv.h>

/* With no callback, libuv does the work at once. */
#define FS(call, ...)                                                  \
	({                                                             \
		uv_fs_t request;                                       \
		int outcome = call(NULL, &request, __VA_ARGS__, NULL); \
		uv_fs_req_cleanup(&request);                           \
		outcome;                                               \
	})

int file_read(const char *path, size_t most, struct text *text)
{
	int file = FS(uv_fs_open, path, UV_FS_O_RDONLY, 0), got;

	if (file < 0)
		return file;
	*text = (struct text){ allocate(most + 2) };
	do {
		uv_buf_t room = uv_buf_init(text->bytes + text->length, most + 1 - text->length);

		got = FS(uv_fs_read, file, &room, 1, -1);
		text->length += got > 0 ? got : 0;
	} while (got > 0 && text->length <= most);
	FS(uv_fs_close, file);
	return got > 0 ? UV_EFBIG : got;
}

int file_write(const char *path, const char *text)
{
	char *draft = text_of("%s.%d", path, (int)uv_os_getpid());
	uv_buf_t whole = uv_buf_init((char *)text, strlen(text));
	int file, result;

	for (char *slash = strchr(draft + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = 0;
		FS(uv_fs_mkdir, draft, 0700);
		*slash = '/';
	}
	result = file = FS(uv_fs_open, draft, UV_FS_O_WRONLY | UV_FS_O_CREAT | UV_FS_O_TRUNC, 0600);
	if (file >= 0) {
		result = FS(uv_fs_write, file, &whole, 1, -1);
		FS(uv_fs_close, file);
		if (result >= 0)
			result = (size_t)result < whole.len ? UV_ENOSPC
							    : FS(uv_fs_rename, draft, path);
		if (result)
			file_remove(draft);
	}
	free(draft);
	return result;
}

int file_remove(const char *path)
{
	return FS(uv_fs_unlink, path);
}
