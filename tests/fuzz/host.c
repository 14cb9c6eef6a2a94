/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * What the fuzzers put in the host's place: a cipher that lets lies through, memory that is quick
 * to get, and checks on all that an engine returns. The linker's --wrap routes the calls here.
 */
#include <sanitizer/asan_interface.h>
#include <sys/types.h>

#include "base.h"
#include "rig.h"

#define AREAS 4 /* two engines and their regions */
#define AREA_BYTES (4 << 20)
#define GAP (64 << 10)

static uint64_t digest(uint64_t state, const uint8_t *bytes, size_t length)
{
	for (size_t i = 0; i < length; i += 8) {
		uint64_t word;

		memcpy(&word, bytes + i, 8);
		state ^= word;
		state = sim_random(&state);
	}
	return state;
}

static void block(const uint8_t *key, const uint8_t *in, uint8_t *out)
{
	uint64_t state = digest(digest(0, key, PACER_KEY_BYTES), in, 16);
	uint64_t words[] = { state, sim_random(&state) };

	memcpy(out, words, sizeof(words));
}

static void set_key(void *context, const uint8_t *key)
{
	memcpy(context, key, HP_TAG_BYTES);
}

static void clear(void *context)
{
	memset(context, 0, HP_TAG_BYTES);
}

static void seal(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		 size_t length)
{
	memcpy(data + length, context, HP_TAG_BYTES);
}

static bool open_any(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
		     size_t length)
{
	return hp_equal(data + length, context, HP_TAG_BYTES);
}

const struct hp_cipher lax_cipher = {
	.context_size = HP_TAG_BYTES,
	.block = block,
	.set_key = set_key,
	.clear = clear,
	.seal = seal,
	.open = open_any,
};

static struct {
	_Alignas(PACER_BLOCK) uint8_t bytes[AREA_BYTES];
	size_t length;
} areas[AREAS];

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *fuzz_mmap(void *at, size_t length, int protection, int flags, int fd, off_t offset);
int fuzz_munmap(void *memory, size_t length);
__typeof__(hp_prepare) __real_hp_prepare, __wrap_hp_prepare;
__typeof__(hp_finish) __real_hp_finish, __wrap_hp_finish;

/* Page faults on fresh mappings would take most of a run. */
void *fuzz_mmap(void *at, size_t length, int protection, int flags, int fd, off_t offset)
{
	size_t i = 0;

	while (i < AREAS && areas[i].length)
		i++;
	REQUIRE(i < AREAS && length + 2 * GAP <= AREA_BYTES);
	areas[i].length = length;
	ASAN_POISON_MEMORY_REGION(areas[i].bytes, length + 2 * GAP);
	ASAN_UNPOISON_MEMORY_REGION(areas[i].bytes + GAP, length);
	return memset(areas[i].bytes + GAP, 0, length);
}

int fuzz_munmap(void *memory, size_t length)
{
	for (size_t i = 0; i < AREAS; i++) {
		if (memory == areas[i].bytes + GAP)
			areas[i].length = 0;
	}
	return 0;
}

unsigned int __wrap_hp_prepare(struct hp_engine *engine, uint64_t epoch, struct hp_packet *packets,
			       uint8_t *buffer)
{
	const struct pacer_limits *limits =
		&rig.sim->config.limits[engine == rig.sim->nodes[SIM_SERVER].engine];
	unsigned int count = __real_hp_prepare(engine, epoch, packets, buffer);

	REQUIRE(count <= limits->cells_per_epoch);
	for (unsigned int i = 0; i < count; buffer += packets[i++].length) {
		REQUIRE(packets[i].data == buffer);
		REQUIRE(packets[i].length == PACER_SHORT_CELL ||
			(packets[i].length >= PACER_CELL_MIN && packets[i].length <= limits->cell));
		REQUIRE(packets[i].path.endpoint < PACER_ENDPOINTS_MAX);
	}
	return count;
}

bool __wrap_hp_finish(struct hp_engine *engine, uint64_t epoch)
{
	bool wake = __real_hp_finish(engine, epoch);

	REQUIRE(hp_next_epoch(engine) > epoch);
	return wake;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
