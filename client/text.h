/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Words for the user, and text that grows. Running out of memory ends the program. */
#ifndef CLIENT_TEXT_H
#define CLIENT_TEXT_H

#include <stddef.h>
#include <stdint.h>

#define EXIT_FAILED 1
#define EXIT_USAGE 2

#define count_of(array) (sizeof(array) / sizeof(*(array)))
#define PRINTS(index) __attribute__((format(printf, index, index + 1)))

/* Starts as zeros. Once anything is added, `bytes` ends in a NUL, and is the owner's to free. */
struct text {
	char *bytes;
	size_t length;
};

/* Zeros. */
void *allocate(size_t size);

PRINTS(2) void text_add(struct text *text, const char *format, ...);
/* As in "12.3 MB". */
void text_add_size(struct text *text, uint64_t bytes);
PRINTS(1) char *text_of(const char *format, ...);

/* One line, on standard error. */
PRINTS(1) void say(const char *format, ...);
PRINTS(2) _Noreturn void die(int status, const char *format, ...);

#endif
