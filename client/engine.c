// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "engine.h"

#include <string.h>

#include "crypto.h"
#include "hypace/core/base.h"
#include "hypace/host/driver.h"
#include "text.h"

/* A batch costs a spin of up to the guard, so on a battery they are fewer than in hypaced. */
#define EPOCH (4 * HP_MS)
#ifdef _WIN32
#define GUARD (1500 * HP_US) /* its sleeps end on a tick of 1 ms */
#else
#define GUARD (400 * HP_US)
#endif
#define GUARD_CAP (2400 * HP_US)
#define SLACK (EPOCH / 50)
#define LETTER_DELAY_US 100000
#define RENEW_MS 120000
#define FAREWELL_EPOCHS 3

struct order {
	uint64_t number;
	enum {
		HANG_UP,
		CALL,
		STOP
	} verb;
	struct way way;
};

static struct hp_driver driver;
static struct hp_tenant tenant;
static struct hp_packet *packets;
static unsigned int packet_count;
static uint8_t *batch, envelope_key[PACER_KEY_BYTES];
static struct order obeyed;
static struct view latest;

static uv_thread_t thread;
static uv_os_sock_t our_bell[2];
static uv_async_t *their_bell;

static uv_mutex_t lock; /* over these; the engine only tries it */
static struct order given;
static struct view shown;
static uint64_t shown_for;

static uint64_t now(struct hp_driver *unused)
{
	return uv_hrtime();
}

static uint64_t spin(struct hp_driver *unused, uint64_t until)
{
	uint64_t time;

	do
		time = uv_hrtime();
	while (time < until);
	return time;
}

static void rest(struct hp_driver *unused, uint64_t until)
{
	while (uv_hrtime() + driver.timing.guard_ns < until)
		wire_wait(until - driver.timing.guard_ns, our_bell[0]);
}

/* Whatever is read from here on is stamped too late for this epoch. */
static void collect(struct hp_driver *unused)
{
	wire_wait(0, our_bell[0]);
}

static uint64_t arrival(struct hp_driver *unused, struct hp_tenant *ours)
{
	return wire_arrival();
}

/* The queue's length is the epoch's count. */
static bool receive(struct hp_driver *unused, struct hp_tenant *ours, uint64_t epoch, uint64_t ns)
{
	while (wire_arrival() < ns)
		wire_deliver(ours->engine, epoch);
	return true;
}

static bool prepare(struct hp_driver *unused, struct hp_tenant *ours, uint64_t epoch)
{
	packet_count = hp_prepare(ours->engine, epoch, packets, batch);
	return packet_count;
}

static void send_batch(struct hp_driver *unused, uint64_t epoch)
{
	wire_send(packets, packet_count);
}

static void finish(struct hp_driver *unused, struct hp_tenant *ours, uint64_t epoch)
{
	if (hp_finish(ours->engine, epoch))
		uv_async_send(their_bell);
}

static const struct hp_driver_ops ops = {
	.now = now,
	.spin = spin,
	.rest = rest,
	.collect = collect,
	.arrival = arrival,
	.receive = receive,
	.prepare = prepare,
	.send = send_batch,
	.finish = finish,
};

static struct pacer_command *command(struct pacer_command *asked)
{
	asked->version = PACER_ABI_VERSION;
	hp_driver_command(&driver, &tenant, asked);
	if (asked->result)
		die(EXIT_FAILED, "The engine refused command %u, which is a bug.", asked->op);
	return asked;
}

static void obey(const struct order *order)
{
	struct pacer_command dial = {
		.op = PACER_OP_DIAL,
		.dial = { { .role = PACER_ROLE_CLIENT, .server = wire_server }, RENEW_MS },
	};

	if ((order->verb == CALL) != (obeyed.verb == CALL))
		system_precise_timers(order->verb == CALL);
	obeyed = *order;
	/* With no flows to keep, a call begins afresh, and so says hello at once. */
	if (order->verb != CALL || latest.tunnel.state < PACER_STATE_UP)
		command(&(struct pacer_command){ .op = PACER_OP_PEER });
	if (order->verb != CALL)
		return;
	wire_open(&order->way);
	memcpy(dial.peer.key, envelope_key, sizeof(envelope_key));
	command(&dial);
}

static void look(void)
{
	latest.tunnel = command(&(struct pacer_command){ .op = PACER_OP_TUNNEL })->tunnel;
	latest.counters = command(&(struct pacer_command){ .op = PACER_OP_COUNTERS })->counters;
	latest.wire = wire_report();
}

/* Takes any new order, and shows the view. Returns false if that must wait for another epoch. */
static bool confer(void)
{
	struct order order;
	bool news;

	look();
	if (uv_mutex_trylock(&lock))
		return false;
	news = shown.tunnel.state != latest.tunnel.state || shown.wire.open != latest.wire.open ||
	       shown_for != obeyed.number;
	shown = latest;
	shown_for = obeyed.number;
	order = given;
	uv_mutex_unlock(&lock);
	if (news)
		uv_async_send(their_bell);
	if (order.number == obeyed.number)
		return true;
	obey(&order);
	return false;
}

/* Sleeps until the cutoff of an epoch that has work has passed. */
static void await_work(bool settled)
{
	for (;;) {
		bool errand = !settled || pacer_load(given.number) != obeyed.number;
		uint64_t epoch = errand ? driver.next : hp_driver_due(&driver);

		if (epoch <= hp_epoch_begun(&driver.timing, uv_hrtime()))
			return;
		wire_wait(epoch == HP_NEVER ? HP_NEVER : hp_cutoff(&driver.timing, epoch),
			  our_bell[0]);
	}
}

static void run(void *unused)
{
	unsigned int farewells = 0;
	bool settled = true;

	while (obeyed.verb != STOP || farewells < FAREWELL_EPOCHS) {
		await_work(settled);
		hp_driver_run(&driver);
		farewells = obeyed.verb == CALL ? 0 : farewells + 1;
		if (farewells == FAREWELL_EPOCHS)
			wire_close();
		settled = confer() && (obeyed.verb == CALL || farewells >= FAREWELL_EPOCHS);
	}
}

void engine_start(const struct pacer_limits *limits, void *region, const uint8_t *key,
		  uv_async_t *bell)
{
	struct hp_host host = { .cipher = &client_cipher, .epoch_ns = EPOCH };
	uint8_t *memory = allocate(hp_size(limits, host.cipher) + 63);
	uv_timespec64_t wall;

	uv_clock_gettime(UV_CLOCK_REALTIME, &wall);
	host.origin_ns = wall.tv_sec * HP_SECOND + wall.tv_nsec;
	driver.ops = &ops;
	driver.timing = (struct hp_timing){ uv_hrtime(), EPOCH, GUARD, GUARD_CAP, 1, SLACK };
	draw_random(host.seed, sizeof(host.seed));
	hp_driver_start(&driver);
	hp_driver_join(&driver, &tenant,
		       hp_create(memory + -(uintptr_t)memory % 64, region, limits, &host),
		       limits->cells_per_epoch);
	hp_wipe(host.seed, sizeof(host.seed));
	command(&(struct pacer_command){ .op = PACER_OP_GATE, .gate.delay_us = LETTER_DELAY_US });

	packets = allocate(limits->cells_per_epoch * sizeof(*packets));
	batch = allocate((size_t)limits->cells_per_epoch * limits->cell);
	memcpy(envelope_key, key, sizeof(envelope_key));
	their_bell = bell;
	wire_start(limits->cell);
	if (uv_mutex_init(&lock) ||
	    uv_socketpair(SOCK_STREAM, 0, our_bell, UV_NONBLOCK_PIPE, UV_NONBLOCK_PIPE) ||
	    uv_thread_create(&thread, run, NULL))
		die(EXIT_FAILED, "Pacer can't start; close other programs, and try again.");
}

static void give(int verb, const struct way *way)
{
	uv_mutex_lock(&lock);
	given.verb = verb;
	if (way)
		given.way = *way;
	pacer_store(given.number, given.number + 1);
	uv_mutex_unlock(&lock);
	socket_write(our_bell[1], "", 1);
}

void engine_call(const struct way *way)
{
	give(CALL, way);
}

void engine_hang_up(void)
{
	give(HANG_UP, NULL);
}

void engine_stop(void)
{
	give(STOP, NULL);
	uv_thread_join(&thread);
	hp_destroy(tenant.engine);
}

struct view engine_view(void)
{
	struct view view;

	uv_mutex_lock(&lock);
	view = shown;
	view.current = shown_for == given.number;
	uv_mutex_unlock(&lock);
	return view;
}
