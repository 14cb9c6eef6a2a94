// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "util.h"

#include <log_time.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE_BYTES_MIN 4096

static void log_line(const char *when, const char *format, va_list arguments)
{
	char line[512];

	vsnprintf(line, sizeof(line), format, arguments);
	fprintf(stderr, "%shypaced: %s\n", when, line);
}

void hd_log(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line(log_time().text, format, arguments);
	va_end(arguments);
}

void hd_die(int status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line("", format, arguments);
	va_end(arguments);
	_exit(status);
}

void *hd_map(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTDUMP);
	/* With many tunnels, a cell would otherwise pay for several misses of the TLB. */
	madvise(memory, size, MADV_HUGEPAGE);
	if (mlock(memory, size))
		for (size_t at = 0; at < size; at += PAGE_BYTES_MIN)
			((volatile char *)memory)[at] = 0;
	return memory;
}

void hd_unmap(void *memory, size_t size)
{
	if (memory)
		munmap(memory, size);
}
