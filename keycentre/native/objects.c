// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The token's objects, from the agent's file. A handle is an index into the table, plus one. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "module.h"

#define FILE_MAX (16 << 20)

struct header {
	CK_ATTRIBUTE_TYPE type;
	CK_ULONG length;
};

static struct object {
	uint8_t *bytes; /* its attributes, as in the file */
	size_t size;
	bool listed; /* in the latest file */
} * objects;
static size_t object_count;
static struct stat latest;

/* Steps over one attribute, and returns its value. NULL at the end, or if it is cut short. */
static const uint8_t *next(const uint8_t **at, const uint8_t *end, struct header *header)
{
	const uint8_t *value;

	if ((size_t)(end - *at) < sizeof(*header))
		return NULL;
	memcpy(header, *at, sizeof(*header));
	value = *at + sizeof(*header);
	if (header->length > (size_t)(end - value))
		return NULL;
	*at = value + header->length;
	return value;
}

static void list(const uint8_t *bytes, size_t size)
{
	struct object *grown;
	uint8_t *copy;

	for (size_t i = 0; i < object_count; i++) {
		if (objects[i].size == size && !memcmp(objects[i].bytes, bytes, size)) {
			objects[i].listed = true;
			return;
		}
	}
	grown = reallocarray(objects, object_count + 1, sizeof(*objects));
	if (!grown)
		return;
	objects = grown;
	copy = malloc(size);
	if (copy)
		objects[object_count++] = (struct object){ memcpy(copy, bytes, size), size, true };
}

static void parse(const uint8_t *at, const uint8_t *end)
{
	const uint8_t *start = at, *before = at;
	struct header header;

	for (size_t i = 0; i < object_count; i++)
		objects[i].listed = false;
	for (; next(&at, end, &header); before = at) {
		if (header.type == CKA_CLASS && before > start) {
			list(start, before - start);
			start = before;
		}
	}
	if (at > start)
		list(start, at - start);
}

void ks_objects_refresh(const char *folder)
{
	const ssize_t title = sizeof(KS_OBJECTS_TITLE) - 1;
	char path[PATH_MAX];
	struct stat now;
	uint8_t *bytes = NULL;
	int file;

	(void)snprintf(path, sizeof(path), "%s/" KS_OBJECTS, folder);
	file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (file < 0)
		return;
	if (!fstat(file, &now) && now.st_size >= title && now.st_size <= FILE_MAX &&
	    (now.st_ino != latest.st_ino ||
	     memcmp(&now.st_mtim, &latest.st_mtim, sizeof(now.st_mtim)) != 0))
		bytes = malloc(now.st_size);
	if (bytes && read(file, bytes, now.st_size) == now.st_size &&
	    !memcmp(bytes, KS_OBJECTS_TITLE, title)) {
		parse(bytes + title, bytes + now.st_size);
		latest = now;
	}
	free(bytes);
	close(file);
}

bool ks_object_exists(CK_OBJECT_HANDLE object)
{
	return object >= 1 && object <= object_count;
}

const void *ks_attribute(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type, CK_ULONG *length)
{
	const uint8_t *at, *end, *value;
	struct header header;

	if (!ks_object_exists(object))
		return NULL;
	at = objects[object - 1].bytes;
	end = at + objects[object - 1].size;
	while ((value = next(&at, end, &header))) {
		if (header.type == type) {
			*length = header.length;
			return value;
		}
	}
	return NULL;
}

static bool matches(CK_OBJECT_HANDLE object, const CK_ATTRIBUTE *wanted, CK_ULONG count)
{
	CK_ULONG length;
	bool hidden = ks_attribute(object, KS_CKA_SUPERSEDED, &length);

	for (CK_ULONG i = 0; i < count; i++) {
		const void *value = ks_attribute(object, wanted[i].type, &length);

		if (!value || length != wanted[i].ulValueLen ||
		    (length && memcmp(value, wanted[i].pValue, length) != 0))
			return false;
		hidden &= wanted[i].type != CKA_ID;
	}
	return !hidden;
}

size_t ks_objects_find(const CK_ATTRIBUTE *wanted, CK_ULONG count, CK_OBJECT_HANDLE **found)
{
	size_t total = 0;

	*found = calloc(object_count + 1, sizeof(**found));
	for (size_t i = 0; *found && i < object_count; i++)
		if (objects[i].listed && matches(i + 1, wanted, count))
			(*found)[total++] = i + 1;
	return total;
}
