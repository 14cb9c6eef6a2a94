// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "system.h"

static void *checked(void *memory)
{
	if (!memory)
		die(EXIT_FAILED, "There is no memory left; close other programs, and try again.");
	return memory;
}

void *allocate(size_t size)
{
	return checked(calloc(1, size));
}

static void add(struct text *text, const char *format, va_list arguments)
{
	va_list again;
	size_t length;

	va_copy(again, arguments);
	length = vsnprintf(NULL, 0, format, arguments);
	text->bytes = checked(realloc(text->bytes, text->length + length + 1));
	text->length += vsnprintf(text->bytes + text->length, length + 1, format, again);
	va_end(again);
}

void text_add(struct text *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	add(text, format, arguments);
	va_end(arguments);
}

void text_add_size(struct text *text, uint64_t bytes)
{
	if (bytes < 999500)
		text_add(text, "%.0f kB", bytes / 1e3);
	else if (bytes < 999950000)
		text_add(text, "%.1f MB", bytes / 1e6);
	else
		text_add(text, "%.2f GB", bytes / 1e9);
}

char *text_of(const char *format, ...)
{
	struct text text = { 0 };
	va_list arguments;

	va_start(arguments, format);
	add(&text, format, arguments);
	va_end(arguments);
	return text.bytes;
}

static void say_line(const char *format, va_list arguments)
{
	vfprintf(stderr, format, arguments);
	fputc('\n', stderr);
	fflush(stderr);
}

void say(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say_line(format, arguments);
	va_end(arguments);
}

void die(int status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say_line(format, arguments);
	va_end(arguments);
	system_keep_window();
	exit(status);
}
