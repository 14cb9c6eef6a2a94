/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* How the daemons begin a line of their log, as `pacer` does. Not an ABI, and not installed. */
#ifndef PACER_LOG_TIME_H
#define PACER_LOG_TIME_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

struct log_time {
	char text[48];
};

/* The time in UTC and a space, or nothing if standard error is systemd's journal, which adds it. */
static inline struct log_time log_time(void)
{
	const char *journal = getenv("JOURNAL_STREAM");
	struct log_time stamp = { "" };
	time_t now = time(NULL);
	struct stat stream;
	struct tm parts;

	if (journal && !fstat(2, &stream))
		snprintf(stamp.text, sizeof(stamp.text), "%llu:%llu",
			 (unsigned long long)stream.st_dev, (unsigned long long)stream.st_ino);
	if ((journal && !strcmp(journal, stamp.text)) || !gmtime_r(&now, &parts) ||
	    !strftime(stamp.text, sizeof(stamp.text), "%Y-%m-%dT%H:%M:%SZ ", &parts))
		stamp.text[0] = 0;
	return stamp;
}

#endif
