// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "usage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <uv.h>

#include "files.h"

#define FORMAT "pacer-usage-1 day=%llu bytes=%llu cap=%llu\n"
#define STOCK_CAP 500000000
#define SAVE_EVERY 1000000 /* bytes, which is all that a crash can forget */

static char *path;
static unsigned long long day, saved, cap = STOCK_CAP;
static uint64_t unsaved, noted;

static void turn_day(void)
{
	const struct tm *date = localtime(&(time_t){ time(NULL) });
	unsigned long long today =
		(date->tm_year + 1900) * 10000ull + (date->tm_mon + 1) * 100 + date->tm_mday;

	if (day != today)
		saved = unsaved = 0;
	day = today;
}

/* Returns the cap that the file has. Other clients that share the folder add to its count. */
static uint64_t load(void)
{
	unsigned long long its_day, bytes, its_cap;
	struct text text = { 0 };
	bool whole = !file_read(path, 256, &text) &&
		     sscanf(text.bytes, FORMAT, &its_day, &bytes, &its_cap) == 3;

	free(text.bytes);
	turn_day();
	if (whole && its_day == day && bytes > saved)
		saved = bytes;
	return whole ? its_cap : 0;
}

static int store(void)
{
	char *text;
	int error;

	saved += unsaved;
	unsaved = 0;
	text = text_of(FORMAT, day, saved, cap);
	error = file_write(path, text);
	free(text);
	return error;
}

void usage_start(const char *folder, uint64_t new_cap)
{
	uint64_t old_cap;
	int error;

	path = text_of("%s/usage", folder);
	old_cap = load();
	cap = new_cap ?: old_cap ?: STOCK_CAP;
	error = store();
	if (error)
		die(EXIT_FAILED, "Pacer can't write in %s (%s); name another folder with --folder.",
		    folder, uv_strerror(error));
}

void usage_save(void)
{
	load();
	store();
}

void usage_note(uint64_t total)
{
	turn_day();
	unsaved += total - noted;
	noted = total;
	if (unsaved >= SAVE_EVERY)
		usage_save();
}

uint64_t usage_today(void)
{
	turn_day();
	return saved + unsaved;
}

uint64_t usage_cap(void)
{
	return cap;
}
