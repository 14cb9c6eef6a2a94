/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* How the module reaches HyPace. Each form of link has one file: link_hypaced.c and link_xen.c. */
#ifndef GPACE_LINK_H
#define GPACE_LINK_H

#include <pacer/guest.h>

struct gpace_link;

/* All may sleep. The first two run in the controller's process, one at a time. */
struct gpace_link_ops {
	/*
	 * Runs a command, in kernel memory, and leaves HyPace's answer in it. Minus errno means
	 * that there was no answer, and ends the link.
	 */
	int (*command)(struct gpace_link *link, struct pacer_command *command);
	/* Detaches, and frees the region. Once it returns, nothing may wake the link. */
	void (*close)(struct gpace_link *link);
	/* May be NULL. Runs after a wake, before the rings are read, and may overlap a command. */
	void (*acknowledge)(struct gpace_link *link);
};

/* Filled in when the link is opened. */
struct gpace_link {
	const struct gpace_link_ops *ops;
	void *region; /* from gpace_region_alloc() */
	void *state;  /* the form's own */
};

/*
 * Each opens a link for a PACER_OP_ATTACH whose limits are in range. It returns minus errno, or 0
 * with HyPace's verdict in the command. Unless that is PACER_OK, it leaves nothing behind.
 */
int gpace_hypaced_open(struct gpace_link *link, struct pacer_command *command);
int gpace_xen_open(struct gpace_link *link, struct pacer_command *command);

/* pacer_region_size() bytes of zeros in whole pages, for vmalloc_to_page() and vfree(), or NULL. */
void *gpace_region_alloc(const struct pacer_limits *limits);

/* The rings have changed, or HyPace has gone. Any context may call these, even during open. */
void gpace_link_wake(struct gpace_link *link);
void gpace_link_lost(struct gpace_link *link);

#endif
