/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Events on their way to the log. The core's thread adds, and another writes out, so that a slow
 * disk loses records, and says so, but never delays a flow.
 */
#ifndef GPACE_JOURNAL_H
#define GPACE_JOURNAL_H

#include "gpace.h"

#define GP_JOURNAL_RECORDS 65536
/* How long the writer lets records gather. */
#define GP_JOURNAL_DELAY_MS 50

/* Starts as zeros. */
struct gp_journal {
	uint64_t added;	  /* in bytes; the adder's */
	uint64_t written; /* in bytes, since a write may end inside a record; the writer's */
	uint32_t missing; /* records dropped since the last that was added */
	struct pacer_event records[GP_JOURNAL_RECORDS];
};

/* Returns false if the record was dropped. With `event` NULL, it only reports earlier drops. */
bool gp_journal_add(struct gp_journal *journal, const struct pacer_event *event, uint64_t now_ns);

/* The next bytes to write. Their length is 0 if there are none. */
struct gp_span gp_journal_peek(struct gp_journal *journal);
void gp_journal_advance(struct gp_journal *journal, size_t length);

#endif
