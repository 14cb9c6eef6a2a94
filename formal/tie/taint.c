// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * usage: valgrind taint FIRST_SEED COUNT
 *
 * Runs the real engines with all secrets marked as undefined memory, so that Memcheck follows them.
 * It reports any branch or address that depends on one, and is told to listen only while the
 * engine is outside the filler.
 *
 * Memcheck follows data, and the filler may branch on a secret and then write a constant. So
 * whatever the filler can write is marked again after each of its calls, and the shaper's memory
 * and the rest of the cell are checked to be as they were.
 */
#include "taint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/memcheck.h>

#include "cipher.h"
#include "planes.h"
#include "scenario.h"
#include "shaper/api.h"
#include "transport/wire.h"

struct span {
	uint8_t *start;
	size_t length;
};

/* An engine's memory holds the shaper, and then the filler. */
static struct planes {
	struct span shaper, filler, region;
} engines[2], *running;

static struct scenario scenario;
static struct span writable;
static uint64_t shaper_before;
static uint8_t cell_before[PACER_SHORT_CELL];
static unsigned long doors, handoffs, sealed, opened;

static void require(bool holds, const char *otherwise)
{
	if (holds)
		return;
	fprintf(stderr, "%s\n", otherwise);
	exit(EXIT_FAILURE);
}

static void hide(struct span span)
{
	(void)VALGRIND_MAKE_MEM_UNDEFINED(span.start, span.length);
}

static void show(struct span span)
{
	(void)VALGRIND_MAKE_MEM_DEFINED(span.start, span.length);
}

static void require_public(const void *memory, size_t length, const char *otherwise)
{
	require(!VALGRIND_CHECK_MEM_IS_DEFINED(memory, length), otherwise);
}

size_t taint_body_bytes(void)
{
	return scenario.config.limits[SIM_SERVER].cell - HP_BODY - HP_ESP_TAIL;
}

/* The cell's own header, for a body or a credit field. */
static struct span header_before(struct span out)
{
	size_t length = out.length == HP_CREDIT_BYTES ? HP_CREDIT : HP_BODY;

	return (struct span){ out.start - length, length };
}

/* Memcheck's own memcpy() and memcmp() are too slow to run at every call. */
static uint64_t digest(struct span span)
{
	const uint64_t *word = (const uint64_t *)span.start;
	const uint64_t *end = word + span.length / sizeof(*word);
	uint64_t sum = 0;

	for (; word < end; word += 4)
		sum = 33 * sum + (word[0] ^ 3 * word[1] ^ 5 * word[2] ^ 7 * word[3]);
	return sum;
}

void taint_enter_filler(uint8_t *out, size_t length)
{
	if (!running)
		return;
	VALGRIND_DISABLE_ERROR_REPORTING;
	handoffs++;
	writable = (struct span){ out, length };
	shaper_before = digest(running->shaper);
	if (out)
		memcpy(cell_before, header_before(writable).start, header_before(writable).length);
}

void taint_leave_filler(void)
{
	if (!running)
		return;
	require(shaper_before == digest(running->shaper),
		"LEAK: the filler wrote to the shaper's state");
	if (writable.start) {
		struct span header = header_before(writable);

		require(!memcmp(cell_before, header.start, header.length),
			"LEAK: the filler wrote to a cell's header");
		hide(writable);
	}
	hide(running->filler);
	VALGRIND_ENABLE_ERROR_REPORTING;
}

void taint_pass_door(void *value, size_t size)
{
	doors++;
	show((struct span){ value, size });
}

/* The filler's part of a plaintext. Terms, pings, closing slots and refusals have none. */
static struct span secret_in(uint8_t *data, size_t length)
{
	uint8_t kind = data[0];
	size_t offset = (kind == HP_ACK ? HP_CREDIT : HP_BODY) - HP_ESP_HEAD;

	if (kind != HP_ACK && (kind < HP_COVER || kind >= HP_CLOSE))
		return (struct span){ data + length, 0 };
	return (struct span){ data + offset, length - offset - (HP_ESP_TAIL - HP_TAG_BYTES) };
}

static void seal_and_clear(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
			   size_t length)
{
	struct span secret = secret_in(data, length);

	sealed += secret.length != 0;
	show(secret);
	require_public(data, length, "LEAK: a secret is in a cell's header");
	hp_openssl_cipher.seal(context, nonce, aad, data, length);
}

static bool open_and_mark(void *context, const uint8_t *nonce, const uint8_t *aad, uint8_t *data,
			  size_t length)
{
	if (!hp_openssl_cipher.open(context, nonce, aad, data, length))
		return false;
	opened += secret_in(data, length).length != 0;
	hide(secret_in(data, length));
	return true;
}

static void enter_engine(const struct hp_engine *engine)
{
	enum sim_side side = engine == scenario.sim->nodes[SIM_SERVER].engine;
	const struct sim_node *node = &scenario.sim->nodes[side];
	const struct pacer_limits *limits = &scenario.config.limits[side];
	uint8_t *end = (uint8_t *)node->memory + hp_size(limits, scenario.config.cipher);

	running = &engines[side];
	running->filler.length = end - running->filler.start;
	running->region = (struct span){ node->region, pacer_region_size(limits) };
	hide(running->filler);
	hide(running->region);
	VALGRIND_ENABLE_ERROR_REPORTING;
}

/* The tenant may see its own region. */
static void leave_engine(const struct hp_engine *engine)
{
	uint64_t next = hp_next_epoch(engine);

	require_public(&next, sizeof(next), "LEAK: a secret is in the time of the next epoch");
	require_public(running->shaper.start, running->shaper.length,
		       "LEAK: a secret, or unset padding, is in the shaper's state");
	VALGRIND_DISABLE_ERROR_REPORTING;
	show(running->region);
	running = NULL;
}

__typeof__(hp_shaper_join) __wrap_hp_shaper_join, __real_hp_shaper_join;
__typeof__(hp_receive) __wrap_hp_receive, __real_hp_receive;
__typeof__(hp_prepare) __wrap_hp_prepare, __real_hp_prepare;
__typeof__(hp_finish) __wrap_hp_finish, __real_hp_finish;
__typeof__(hp_filler_flush) __wrap_hp_filler_flush, __real_hp_filler_flush;

/* The simulator makes the server first. */
void __wrap_hp_shaper_join(struct hp_shaper *shaper, struct hp_filler *filler)
{
	static unsigned int made;
	struct planes *planes = &engines[++made % 2];

	planes->shaper = (struct span){ (uint8_t *)shaper, (uint8_t *)filler - (uint8_t *)shaper };
	planes->filler.start = (uint8_t *)filler;
	__real_hp_shaper_join(shaper, filler);
}

void __wrap_hp_receive(struct hp_engine *engine, uint64_t epoch, const struct hp_path *path,
		       uint8_t *packet, size_t length)
{
	enter_engine(engine);
	__real_hp_receive(engine, epoch, path, packet, length);
	leave_engine(engine);
}

unsigned int __wrap_hp_prepare(struct hp_engine *engine, uint64_t epoch, struct hp_packet *packets,
			       uint8_t *buffer)
{
	unsigned int count, i;

	enter_engine(engine);
	count = __real_hp_prepare(engine, epoch, packets, buffer);
	require_public(&count, sizeof(count), "LEAK: a secret is in the number of packets");
	for (i = 0; i < count; i++) {
		require_public(&packets[i].path, sizeof(packets[i].path),
			       "LEAK: a secret is in a packet's path");
		require_public(&packets[i].length, sizeof(packets[i].length),
			       "LEAK: a secret is in a packet's size");
		require_public(packets[i].data, packets[i].length, "LEAK: a secret left unsealed");
	}
	leave_engine(engine);
	return count;
}

/* Whether to wake the tenant is the tenant's own secret, and must stay out of the shaper. */
bool __wrap_hp_filler_flush(struct hp_filler *filler)
{
	bool wake;

	taint_enter_filler(NULL, 0);
	wake = __real_hp_filler_flush(filler);
	taint_leave_filler();
	hide((struct span){ (uint8_t *)&wake, sizeof(wake) });
	return wake;
}

bool __wrap_hp_finish(struct hp_engine *engine, uint64_t epoch)
{
	bool wake;

	enter_engine(engine);
	wake = __real_hp_finish(engine, epoch);
	leave_engine(engine);
	show((struct span){ (uint8_t *)&wake, sizeof(wake) });
	return wake;
}

int main(int argc, char **argv)
{
	struct hp_cipher cipher = hp_openssl_cipher;
	uint64_t seed, end;

	if (argc != 3 || !RUNNING_ON_VALGRIND) {
		fputs("usage: valgrind taint FIRST_SEED COUNT\n", stderr);
		return 2;
	}
	cipher.seal = seal_and_clear;
	cipher.open = open_and_mark;
	VALGRIND_DISABLE_ERROR_REPORTING;
	seed = strtoull(argv[1], NULL, 10);
	for (end = seed + strtoull(argv[2], NULL, 10); seed < end; seed++) {
		scenario_draw(&scenario, seed, true);
		scenario.config.cipher = &cipher;
		scenario_run(&scenario);
	}
	VALGRIND_ENABLE_ERROR_REPORTING;
	printf("calls to the filler: %lu\nvalues through the door: %lu\n", handoffs, doors);
	printf("cells sealed: %lu\ncells opened: %lu\n", sealed, opened);
	return 0;
}
