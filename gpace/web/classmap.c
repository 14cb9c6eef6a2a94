// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "classmap.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define HEADER "pacer-map 1 unknown "
#define INDEX "index.html"
#define BOM "\xef\xbb\xbf"

struct entry {
	const char *path;
	uint32_t length;
	uint32_t class_id;
};

struct gp_classmap {
	char *text; /* The file. Paths are decoded in place. */
	struct entry *entries;
	size_t count;
	uint32_t unknown;
};

static int compare(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;

	if (a->length != b->length)
		return a->length < b->length ? -1 : 1;
	return memcmp(a->path, b->path, a->length);
}

/* Returns the file as a string, or NULL with errno set. */
static char *read_file(const char *file)
{
	FILE *stream = fopen(file, "re");
	char *text = NULL;
	struct stat info;
	int error;

	if (!stream)
		return NULL;
	errno = EILSEQ;
	if (!fstat(fileno(stream), &info))
		text = calloc(info.st_size + 1, 1);
	if (text && (fread(text, 1, info.st_size, stream) != (size_t)info.st_size ||
		     strlen(text) != (size_t)info.st_size)) {
		free(text);
		text = NULL;
	}
	error = errno;
	fclose(stream);
	errno = error;
	return text;
}

static bool parse_class(char *text, char **rest, uint32_t *class_id)
{
	unsigned long long value;

	if (!isdigit((unsigned char)*text))
		return false;
	value = strtoull(text, rest, 10);
	*class_id = value;
	return value <= UINT32_MAX;
}

static bool parse_header(char *line, uint32_t *unknown)
{
	return !strncmp(line, HEADER, strlen(HEADER)) &&
	       parse_class(line + strlen(HEADER), &line, unknown) && !*line;
}

static bool parse_entry(char *line, struct entry *entry)
{
	char *out;

	if (!parse_class(line, &line, &entry->class_id) || line[0] != ' ' || line[1] != '/')
		return false;
	entry->path = out = ++line;
	for (; *line; line++) {
		if (*line != '%') {
			*out++ = *line;
			continue;
		}
		if (!isxdigit((unsigned char)line[1]) || !isxdigit((unsigned char)line[2]))
			return false;
		*out++ = (char)strtoul((char[]){ line[1], line[2], 0 }, NULL, 16);
		line += 2;
	}
	entry->length = out - entry->path;
	return true;
}

/* Returns 0, or the number of the first bad line. */
static size_t parse(struct gp_classmap *map)
{
	char *rest = map->text, *line;
	size_t number = 0;

	if (!strncmp(rest, BOM, strlen(BOM)))
		rest += strlen(BOM);
	while ((line = strsep(&rest, "\n"))) {
		size_t length = strlen(line);

		if (length && line[length - 1] == '\r')
			line[--length] = 0;
		if (++number == 1) {
			if (!parse_header(line, &map->unknown))
				return number;
		} else if (length && !parse_entry(line, &map->entries[map->count++])) {
			return number;
		}
	}
	return 0;
}

struct gp_classmap *gp_classmap_load(const char *file, char *error, size_t error_size)
{
	struct gp_classmap *map = calloc(1, sizeof(*map));
	size_t lines = 1, bad_line;

	if (map)
		map->text = read_file(file);
	if (map && map->text) {
		for (const char *at = map->text; *at; at++)
			lines += *at == '\n';
		map->entries = calloc(lines, sizeof(*map->entries));
	}
	if (!map || !map->entries) {
		snprintf(error, error_size, "%s: %s", file, strerror(errno));
		goto fail;
	}
	bad_line = parse(map);
	if (bad_line) {
		snprintf(error, error_size,
			 "%s:%zu: expected \"%s\"; write the map again with `pacer cluster`", file,
			 bad_line, bad_line == 1 ? HEADER "CLASS" : "CLASS /path");
		goto fail;
	}
	qsort(map->entries, map->count, sizeof(*map->entries), compare);
	for (size_t i = 1; i < map->count; i++) {
		const struct entry *entry = &map->entries[i];

		if (!compare(entry - 1, entry) && entry[-1].class_id != entry->class_id) {
			snprintf(error, error_size, "%s: %.*s has two classes; list it once", file,
				 (int)entry->length, entry->path);
			goto fail;
		}
	}
	return map;
fail:
	gp_classmap_free(map);
	return NULL;
}

void gp_classmap_free(struct gp_classmap *map)
{
	if (!map)
		return;
	free(map->entries);
	free(map->text);
	free(map);
}

static const struct entry *search(const struct gp_classmap *map, const char *path, size_t length)
{
	const struct entry key = { .path = path, .length = length };

	return bsearch(&key, map->entries, map->count, sizeof(key), compare);
}

uint32_t gp_classmap_find(const struct gp_classmap *map, const char *path, size_t length)
{
	const struct entry *found = search(map, path, length);
	char index[PATH_MAX];

	if (!found && length && path[length - 1] == '/' &&
	    length + sizeof(INDEX) <= sizeof(index)) {
		memcpy(index, path, length);
		memcpy(index + length, INDEX, sizeof(INDEX));
		found = search(map, index, length + strlen(INDEX));
	}
	return found ? found->class_id : map->unknown;
}
