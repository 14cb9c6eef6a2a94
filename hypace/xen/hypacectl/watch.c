// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Gives each domain, as it starts, the reservation in its xl configuration. */
#include <errno.h>
#include <glob.h>
#include <libxlutil.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xenstore.h>

#include "hypacectl.h"

#define WORDS_MAX 32
#define DOMAIN_IDS 0x8000
#define MIGRATING "--incoming" /* xl adds this to a name until the domain has arrived. */

/* In a process of its own, since a refusal ends the program. */
static bool allow(uint16_t id, char *options)
{
	char number[8], *words[WORDS_MAX] = { "hypacectl", "allow", number };
	int count = 3, status;
	pid_t child;

	snprintf(number, sizeof(number), "%u", id);
	for (char *word = strtok(options, " \t"); word; word = strtok(NULL, " \t")) {
		if (count == WORDS_MAX - 1)
			return false;
		words[count++] = word;
	}
	return !posix_spawn(&child, "/proc/self/exe", NULL, NULL, words, environ) &&
	       waitpid(child, &status, 0) == child && !status;
}

static bool is_named(const char *domain, const char *name)
{
	size_t length = strlen(name);

	return !strncmp(domain, name, length) &&
	       (!domain[length] || !strcmp(domain + length, MIGRATING));
}

/* Returns whether the file describes the domain. xl's own parser reports what is wrong in it. */
static bool apply_file(const char *path, uint16_t id)
{
	XLU_Config *config = xlu_cfg_init(stderr, path);
	char *options = NULL;
	const char *name;
	bool matches;

	if (!config)
		fail(EXIT_FAILURE, "%s", strerror(ENOMEM));
	matches = !xlu_cfg_readfile(config, path) &&
		  !xlu_cfg_get_string(config, "name", &name, 0) && is_named(domain_name(id), name);
	if (matches && !xlu_cfg_replace_string(config, "hypace", &options, 0))
		fprintf(stderr, "hypacectl: %s: domain %u %s\n", path, id,
			allow(id, options)
				? "has its reservation"
				: "was not allowed. Mend the hypace line, and restart it.");
	free(options);
	xlu_cfg_destroy(config);
	return matches;
}

static void apply(const char *pattern, uint16_t id)
{
	struct hypace_domain domain;
	glob_t files;

	if ((next_domain(id, &domain) && domain.domain == id) || glob(pattern, 0, NULL, &files))
		return;
	for (size_t i = 0; i < files.gl_pathc && !apply_file(files.gl_pathv[i], id); i++)
		continue;
	globfree(&files);
}

/* Each domain is looked at once, so that a revoke lasts until it restarts. */
static void apply_to_new(struct xs_handle *store, const char *pattern)
{
	static bool seen[DOMAIN_IDS];
	bool running[DOMAIN_IDS] = { 0 };
	unsigned int count = 0;
	char **ids = xs_directory(store, XBT_NULL, "/local/domain", &count);

	for (unsigned int i = 0; ids && i < count; i++) {
		unsigned long id = strtoul(ids[i], NULL, 10) % DOMAIN_IDS;

		running[id] = xs_is_domain_introduced(store, id);
		if (running[id] && !seen[id])
			apply(pattern, id);
	}
	if (ids)
		memcpy(seen, running, sizeof(seen));
	free(ids);
}

void watch_domains(const char *folder)
{
	struct xs_handle *store = xs_open(0);
	unsigned int count;
	char *pattern, **event;

	get_core(0);
	if (access(folder, R_OK | X_OK))
		fail(EXIT_USAGE, "%s: %s", folder, strerror(errno));
	if (!store || asprintf(&pattern, "%s/*.cfg", folder) < 0 ||
	    !xs_watch(store, "@introduceDomain", "") || !xs_watch(store, "@releaseDomain", ""))
		fail(EXIT_FAILURE, "cannot watch xenstore: %s", strerror(errno));
	/* A new watch fires at once, which covers the domains that are running already. */
	while ((event = xs_read_watch(store, &count))) {
		free(event);
		apply_to_new(store, pattern);
	}
	fail(EXIT_FAILURE, "lost xenstore: %s", strerror(errno));
}
