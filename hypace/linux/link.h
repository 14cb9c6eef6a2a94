/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Links to tenants. Each has a thread of its own at normal priority, which does all that is slow or
 * that a tenant could stall: reading the link, mapping memory, opening ports and closing files.
 */
#ifndef HYPACED_LINK_H
#define HYPACED_LINK_H

#include "core.h"

/* Returns an eventfd that is written whenever a link has ended. */
int hd_links_init(const struct hd_options *options, struct hd_core *cores);

/* Takes over the descriptor. There must be fewer than HD_LINKS_MAX links. */
void hd_link_start(int fd);

unsigned int hd_links_count(void);

/* Makes every link detach, and does not wait for it. */
void hd_links_stop(void);

/* Logs what has gone wrong with sending since the last call. */
void hd_links_report(void);

#endif
