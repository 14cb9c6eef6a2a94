/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* classes.map, as the web server modules read it. Each refusal must name the file. */
#include "classmap.h"

#include <sys/mman.h>
#include <unistd.h>

#include "input.h"

/* A plain line, "CLASS /path", must be found again with its class. */
static void check_line(const struct gp_classmap *map, const char *line)
{
	char *path;
	unsigned long class_id = strtoul(line, &path, 10);
	uint32_t found;

	if (path == line)
		return;
	found = gp_classmap_find(map, path + 1, strlen(path + 1));
	REQUIRE(strpbrk(path, "%\r") || found == class_id);
	for (size_t length = strlen(path + 1); length--;)
		gp_classmap_find(map, path + 1, length);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	int fd = memfd_create("map", 0);
	char name[32], error[128] = "";
	struct gp_classmap *map;

	REQUIRE(write(fd, bytes, length) == (ssize_t)length);
	snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
	map = gp_classmap_load(name, error, sizeof(error));
	close(fd);
	REQUIRE(map || !strncmp(error, name, strlen(name)));
	if (map) {
		char *text = strndup((const char *)bytes, length), *rest = text;

		while (rest)
			check_line(map, strsep(&rest, "\n"));
		free(text);
	}
	gp_classmap_free(map);
	return 0;
}
