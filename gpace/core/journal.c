/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#include "journal.h"

#define RECORD sizeof(struct pacer_event)
#define CAPACITY (GP_JOURNAL_RECORDS * RECORD)

static bool append(struct gp_journal *journal, const struct pacer_event *event, uint64_t now_ns)
{
	struct pacer_event *record = &journal->records[journal->added % CAPACITY / RECORD];

	if (journal->added + RECORD - pacer_load(journal->written) > CAPACITY)
		return false;
	*record = *event;
	record->time_ns = now_ns;
	pacer_store(journal->added, journal->added + RECORD);
	return true;
}

bool gp_journal_add(struct gp_journal *journal, const struct pacer_event *event, uint64_t now_ns)
{
	struct pacer_event gap = { .kind = PACER_EVENT_DROPPED, .value = journal->missing };

	if (journal->missing && append(journal, &gap, now_ns))
		journal->missing = 0;
	if (!event || (!journal->missing && append(journal, event, now_ns)))
		return true;
	journal->missing += journal->missing != ~0u;
	return false;
}

struct gp_span gp_journal_peek(struct gp_journal *journal)
{
	size_t waiting = pacer_load(journal->added) - journal->written;
	size_t offset = journal->written % CAPACITY;

	return (struct gp_span){
		.data = (uint8_t *)journal->records + offset,
		.length = waiting < CAPACITY - offset ? waiting : CAPACITY - offset,
	};
}

void gp_journal_advance(struct gp_journal *journal, size_t length)
{
	pacer_store(journal->written, journal->written + length);
}
