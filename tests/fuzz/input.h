/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Reads a fuzzer's bytes as a list of choices. Past their end, every choice is 0. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define REQUIRE(condition) require(__FILE__, __LINE__, #condition, condition)

struct input {
	const uint8_t *bytes;
	size_t left;
};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static inline void require(const char *file, int line, const char *text, bool holds)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: broken invariant: %s\n", file, line, text);
	abort();
}

static inline uint8_t take_byte(struct input *input)
{
	if (!input->left)
		return 0;
	input->left--;
	return *input->bytes++;
}

static inline void take_bytes(struct input *input, void *to, size_t length)
{
	for (size_t i = 0; i < length; i++)
		((uint8_t *)to)[i] = take_byte(input);
}

static inline uint32_t take_below(struct input *input, uint32_t bound)
{
	uint32_t value = 0;

	for (uint32_t rest = bound - 1; rest; rest >>= 8)
		value = value << 8 | take_byte(input);
	return value % bound;
}

/* A new value for a field. Most are small, near the old one, or near a power of two. */
static inline uint64_t take_value(struct input *input, uint64_t old)
{
	uint8_t kind = take_byte(input);
	uint64_t value = 0;

	switch (kind / 64) {
	case 0:
		return kind;
	case 1:
		return old + kind % 64 - 32;
	case 2:
		return (1ull << kind % 64) + (int8_t)take_byte(input) / 32;
	default:
		take_bytes(input, &value, kind % 8 + 1);
		return kind & 8 ? old + value : value;
	}
}

/* Changes 1, 2, 4 or 8 aligned bytes. `length` is at least 8. */
static inline void edit_field(struct input *input, void *bytes, size_t length, bool big_endian)
{
	size_t width = 1u << take_below(input, 4);
	uint8_t *field = (uint8_t *)bytes + take_below(input, length / width) * width;
	uint64_t value = 0;

	for (size_t i = 0; i < width; i++)
		value = value << 8 | field[big_endian ? i : width - 1 - i];
	value = take_value(input, value);
	for (size_t i = 0; i < width; i++, value >>= 8)
		field[big_endian ? width - 1 - i : i] = value;
}

static inline void edit_fields(struct input *input, void *bytes, size_t length, bool big_endian)
{
	for (uint32_t edits = take_below(input, 6); edits; edits--)
		edit_field(input, bytes, length, big_endian);
}

#endif
