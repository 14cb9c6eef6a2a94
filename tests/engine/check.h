/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The harness of the engine's tests. `engine-test` lists them, and `engine-test NAME` runs one. */
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sim.h"

#define MS SIM_MS
#define SECOND SIM_SECOND
#define PAYLOAD ((uint64_t)PACER_CELL_STOCK - PACER_CELL_OVERHEAD)
/* By now a tunnel on the stock network is up and quiet. */
#define SETTLED (100 * MS)

void add_test(const char *name, void (*run)(void));

#define TEST(name)                                                \
	static void name(void);                                   \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		add_test(#name, name);                            \
	}                                                         \
	static void name(void)

/* Printed with a failure, so that a seeded case can be found again. */
extern uint64_t current_seed;

__attribute__((noreturn, format(printf, 3, 4))) void fail(const char *file, int line,
							  const char *format, ...);
void check_that(const char *file, int line, const char *text, bool holds);
void check_equal(const char *file, int line, const char *text, uint64_t got, uint64_t expected);

#define CHECK(condition) check_that(__FILE__, __LINE__, #condition, condition)
#define EQUAL(got, expected) check_equal(__FILE__, __LINE__, #got, got, expected)

#define STEPS(...) ((const struct sim_step[]){ __VA_ARGS__, { SIM_END, 0 } })
/* clang-format off */
#define WRITE(bytes) { SIM_WRITE, bytes }
#define READ(bytes) { SIM_READ, bytes }
#define READ_ALL { SIM_READ_ALL, 0 }
#define WAIT(time) { SIM_WAIT, time }
#define UNTIL(time) { SIM_UNTIL, time }
#define INDICATE(class) { SIM_INDICATE, class }
#define SHUTDOWN { SIM_SHUTDOWN, 0 }
#define CLOSE { SIM_CLOSE, 0 }
#define RESET { SIM_RESET, 0 }
/* clang-format on */

#define PUBLIC(sim, side, name) (sim_counters(sim, side).open.name)
#define SECRET(sim, side, name) (sim_counters(sim, side).secret.name)

/* From low to high, both included. */
uint64_t draw(uint64_t *state, uint64_t low, uint64_t high);
/* Stock exchanges, with class 7 of 72 cells and class 9 of 8 slow ones. */
struct sim_config exchanges(void);
struct sim_config cover(uint32_t down_ns, uint32_t up_ns, uint32_t burst_us);
struct sim *start(const struct sim_config *config);

/* Full cells that a side sent from one time to before another. */
uint64_t cells_between(const struct sim *sim, enum sim_side from, uint64_t begin, uint64_t end);
/* Departures of both sides, of all kinds. */
uint64_t departures(struct sim *sim);
bool same_trace(const struct sim *a, const struct sim *b);

/* Each application got all that the other wrote, and then FIN. */
void check_whole(const struct sim_connection *connection);
/* Lets flows close, and checks that no flow, socket or block is left. Then destroys the run. */
void finish_clean(struct sim *sim);

#endif
