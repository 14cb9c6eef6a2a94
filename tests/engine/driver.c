/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The epoch driver on a host whose work takes scripted times: what others can see must not move. */
#include "check.h"

#define US SIM_US
#define GUARD (300 * US)
#define TENANTS 2

struct guest {
	struct hp_tenant tenant;
	uint64_t prepare_ns, finish_ns; /* secret */
	uint64_t arrival;
	uint64_t received_for, prepared_at, finished_at;
};

static struct {
	struct hp_driver driver;
	struct guest guests[TENANTS];
	struct sim *sim; /* lends its two engines */
	uint64_t now;
	uint64_t oversleep_ns;
	uint64_t collected_at, rehearsed_at, sent_at, spun_ns, rests;
} host;

static struct guest *guest_of(struct hp_tenant *tenant)
{
	return hp_container(tenant, struct guest, tenant);
}

static uint64_t now(struct hp_driver *driver)
{
	return host.now;
}

static uint64_t spin(struct hp_driver *driver, uint64_t until)
{
	host.spun_ns += until - hp_min(until, host.now);
	return host.now = hp_max(host.now, until);
}

static void rest(struct hp_driver *driver, uint64_t until)
{
	host.rests++;
	host.now = hp_max(host.now, until - 50 * US + host.oversleep_ns);
}

static void collect(struct hp_driver *driver)
{
	host.collected_at = host.now;
}

/* A host that polls finds packets only when it collects. */
static uint64_t arrival(struct hp_driver *driver, struct hp_tenant *tenant)
{
	uint64_t time = guest_of(tenant)->arrival;

	if (!driver->polls)
		return time;
	return time < host.collected_at ? 0 : HP_NEVER;
}

static bool receive(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch, uint64_t ns)
{
	guest_of(tenant)->arrival = HP_NEVER;
	guest_of(tenant)->received_for = epoch;
	return true;
}

static bool prepare(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch)
{
	guest_of(tenant)->prepared_at = host.now;
	host.now += guest_of(tenant)->prepare_ns;
	hp_prepare(tenant->engine, epoch, host.sim->nodes->batch, host.sim->nodes->buffer);
	return true;
}

static void rehearse(struct hp_driver *driver)
{
	host.rehearsed_at = host.now;
}

static void send(struct hp_driver *driver, uint64_t epoch)
{
	host.sent_at = host.now;
}

static void finish(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch)
{
	guest_of(tenant)->finished_at = host.now;
	host.now += guest_of(tenant)->finish_ns;
	hp_finish(tenant->engine, epoch);
}

static const struct hp_driver_ops ops = {
	.now = now,
	.spin = spin,
	.rest = rest,
	.collect = collect,
	.arrival = arrival,
	.receive = receive,
	.prepare = prepare,
	.rehearse = rehearse,
	.send = send,
	.finish = finish,
};

/* The first tenant reserves a third of the cells. */
static void boot(bool polls, unsigned int tenants)
{
	struct sim_config config = exchanges();

	if (host.sim)
		sim_destroy(host.sim);
	memset(&host, 0, sizeof(host));
	host.sim = start(&config);
	host.driver = (struct hp_driver){
		.ops = &ops,
		.timing = { .epoch_ns = MS, .guard_ns = GUARD, .guard_cap_ns = 2 * GUARD },
		.polls = polls,
	};
	hp_driver_start(&host.driver);
	for (unsigned int i = 0; i < tenants; i++)
		hp_driver_join(&host.driver, &host.guests[i].tenant, host.sim->nodes[i].engine,
			       1 + i);
}

/* Has a packet wait for each tenant, and runs the epoch that it belongs to. */
static void run(uint64_t epoch)
{
	uint64_t cutoff = hp_cutoff(&host.driver.timing, epoch);

	for (int i = 0; i < TENANTS; i++)
		host.guests[i].arrival = cutoff - US;
	if (!host.driver.polls)
		host.now = hp_max(host.now, cutoff);
	hp_driver_run(&host.driver);
}

TEST(a_tenant_cannot_time_its_neighbour)
{
	for (current_seed = 0; current_seed < 20; current_seed++) {
		uint64_t state = current_seed;

		boot(current_seed % 2, 2);
		for (uint64_t i = 0; i < TENANTS; i++) {
			host.guests[i].prepare_ns = draw(&state, 0, (1 + i) * 100 * US);
			host.guests[i].finish_ns = draw(&state, 0, (1 + i) * 50 * US);
		}
		run(1);
		EQUAL(host.guests[0].prepared_at, 700 * US);
		EQUAL(host.guests[1].prepared_at, 800 * US);
		EQUAL(host.sent_at, MS);
		EQUAL(host.guests[0].finished_at, MS);
		EQUAL(host.guests[1].finished_at, MS + 50 * US);
		/* Only now may interrupts be taken, or the CPU given up. */
		EQUAL(host.now, MS + 150 * US);
		EQUAL(host.driver.late_turns + host.driver.late_batches, 0);
	}
}

TEST(sending_is_rehearsed_at_a_fixed_instant)
{
	for (current_seed = 0; current_seed <= 280; current_seed += 40) {
		boot(false, 1);
		host.driver.timing.margin_ns = 20 * US;
		host.guests[0].prepare_ns = current_seed * US;
		run(1);
		EQUAL(host.rehearsed_at, MS - 20 * US);
		EQUAL(host.sent_at, MS);
	}
}

TEST(work_that_overruns_its_turn_is_counted)
{
	for (current_seed = 0; current_seed < 3; current_seed++) {
		boot(false, 2);
		host.guests[0].prepare_ns = current_seed == 0 ? 101 * US : 0;
		host.guests[0].finish_ns = current_seed == 1 ? 51 * US : 0;
		host.guests[1].finish_ns = current_seed == 2 ? 101 * US : 0;
		run(1);
		EQUAL(host.driver.late_turns, 1);
		EQUAL(host.sent_at, MS);
	}
}

TEST(an_overrun_does_not_move_the_cutoff)
{
	for (uint64_t polls = 0; polls < 2; polls++) {
		boot(polls, 1);
		host.guests[0].finish_ns = 800 * US;
		run(1);
		host.guests[0].finish_ns = 0;
		/* Epoch 2's cutoff was at 1,700 us, and its work can begin only at 1,800. */
		host.guests[0].arrival = 1750 * US;
		hp_driver_run(&host.driver);
		if (!polls) {
			EQUAL(host.guests[0].arrival, 1750 * US);
			host.now = 2700 * US;
			hp_driver_run(&host.driver);
		}
		EQUAL(host.collected_at, 2700 * US);
		EQUAL(host.guests[0].received_for, 3);
		EQUAL(host.sent_at, 3 * MS);
		/* Without stamps the packet may have been in time, so the skipped epoch counts. */
		EQUAL(host.driver.late_batches, polls);
	}
}

TEST(a_missed_epoch_is_counted_and_its_packets_keep_their_time)
{
	boot(false, 1);
	run(1);
	host.now = 5800 * US;
	run(2);
	EQUAL(host.guests[0].received_for, 2);
	EQUAL(host.sent_at, 6 * MS);
	EQUAL(host.driver.late_batches, 1);
}

TEST(a_machine_that_always_wakes_late_still_sends_and_sleeps)
{
	boot(false, 1);
	host.guests[0].prepare_ns = 2 * GUARD;
	host.oversleep_ns = 400 * US;
	run(1);
	EQUAL(host.rests, 3);
	EQUAL(host.spun_ns, 0);
	EQUAL(host.sent_at, 4350 * US);
	EQUAL(host.driver.late_batches, 1);
}

TEST(the_guard_rises_to_its_cap_and_falls_again)
{
	const uint64_t *guard = &host.driver.timing.guard_ns;

	boot(false, 1);
	host.guests[0].prepare_ns = 700 * US;
	run(1);
	EQUAL(host.sent_at, 2 * MS);
	EQUAL(*guard, GUARD + GUARD / 16);
	for (int i = 0; i < 20; i++)
		run(host.driver.next);
	EQUAL(*guard, 2 * GUARD);
	host.guests[0].prepare_ns = 0;
	for (int i = 0; i < 250; i++) {
		EQUAL(*guard, 2 * GUARD);
		run(host.driver.next);
	}
	EQUAL(*guard, 2 * GUARD * 16 / 17);
	run(host.driver.next + 3000);
	EQUAL(*guard, GUARD);
}
