// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The log's buffer, with a writer that stalls and then takes odd amounts. */
#include <assert.h>
#include <string.h>

#include "journal.h"

#define EXTRA 5

static struct gp_journal journal;
static struct pacer_event file[GP_JOURNAL_RECORDS + 2];
static size_t file_size;

static void write_up_to(size_t most)
{
	struct gp_span span = gp_journal_peek(&journal);
	size_t length = span.length < most ? span.length : most;

	assert(file_size + length <= sizeof(file));
	memcpy((char *)file + file_size, span.data, length);
	file_size += length;
	gp_journal_advance(&journal, length);
}

static bool add(uint32_t value)
{
	return gp_journal_add(&journal, &(struct pacer_event){ .value = value }, value);
}

int main(void)
{
	uint32_t i;

	for (i = 0; i < GP_JOURNAL_RECORDS + EXTRA; i++)
		assert(add(i) == (i < GP_JOURNAL_RECORDS));
	/* A record that is half written still holds its place. */
	write_up_to(sizeof(file[0]) - 1);
	assert(!add(i++));
	write_up_to(1000);
	assert(add(i));
	while (gp_journal_peek(&journal).length)
		write_up_to(1000);

	assert(file_size == sizeof(file));
	assert(file[GP_JOURNAL_RECORDS].kind == PACER_EVENT_DROPPED);
	assert(file[GP_JOURNAL_RECORDS].value == EXTRA + 1);
	assert(file[GP_JOURNAL_RECORDS + 1].value == i);
	for (i = 0; i < GP_JOURNAL_RECORDS; i++)
		assert(file[i].value == i && file[i].time_ns == i);
	return 0;
}
