/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* An epoch: whose turn it is, what is late, and the guard. */
#include "driver.h"

/* The steps are fixed, since the guard can be seen and how late a batch was is secret. */
#define GUARD_STEP 16
#define CALM_EPOCHS 250

#define for_each_tenant(driver, tenant)                                             \
	for (tenant = hp_first(&(driver)->tenants, struct hp_tenant, link); tenant; \
	     tenant = hp_entry(tenant->link.next, struct hp_tenant, link))

#define publish(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)

/* A stretch of time that tenants share by their reservations. */
struct phase {
	uint64_t start, length;
	uint32_t cells_before;
	bool worked, overran;
};

void hp_driver_start(struct hp_driver *driver)
{
	driver->least_guard_ns = driver->timing.guard_ns;
	driver->next = hp_epoch_begun(&driver->timing, driver->ops->now(driver)) + 1;
}

void hp_driver_join(struct hp_driver *driver, struct hp_tenant *tenant, struct hp_engine *engine,
		    uint32_t cells)
{
	*tenant = (struct hp_tenant){ .engine = engine, .cells = cells, .earliest = driver->next };
	hp_append(&driver->tenants, &tenant->link);
	driver->cells += cells;
}

void hp_driver_leave(struct hp_driver *driver, struct hp_tenant *tenant)
{
	hp_unlink(&tenant->link);
	driver->cells -= tenant->cells;
}

static uint64_t arrival_epoch(struct hp_driver *driver, struct hp_tenant *tenant)
{
	uint64_t time = driver->ops->arrival(driver, tenant);

	if (time == HP_NEVER)
		return HP_NEVER;
	return driver->polls ? driver->next : hp_epoch_begun(&driver->timing, time) + 1;
}

static uint64_t tenant_due(struct hp_driver *driver, struct hp_tenant *tenant)
{
	return hp_max(hp_min(hp_next_epoch(tenant->engine), arrival_epoch(driver, tenant)),
		      tenant->earliest);
}

uint64_t hp_driver_due(struct hp_driver *driver)
{
	uint64_t due = HP_NEVER;
	struct hp_tenant *tenant;

	for_each_tenant(driver, tenant)
		due = hp_min(due, tenant_due(driver, tenant));
	return hp_max(due, driver->next);
}

void hp_driver_command(struct hp_driver *driver, struct hp_tenant *tenant,
		       struct pacer_command *command)
{
	/* Time does not pass over an epoch that the tenant missed, so that the miss is counted. */
	tenant->earliest =
		hp_max(tenant->earliest, hp_min(tenant_due(driver, tenant), driver->next));
	hp_command(tenant->engine, tenant->earliest, command);
}

/* Whether anybody but a lone tenant itself could time its work. */
static bool exposed(const struct hp_driver *driver)
{
	return driver->polls || driver->tenants.first != driver->tenants.last;
}

/* Waits for the turn that follows the cells so far, which after the last is the phase's end. */
static void await_turn(struct hp_driver *driver, struct phase *phase)
{
	uint64_t turn = phase->start + phase->length * phase->cells_before / driver->cells;

	if (!exposed(driver))
		return;
	if (phase->worked && driver->ops->now(driver) > turn) {
		publish(driver->late_turns, driver->late_turns + 1);
		phase->overran = true;
	}
	driver->ops->spin(driver, turn);
	phase->worked = true;
}

/* Each packet is given with its own epoch, so that the transport sees the network's timing. */
static void receive(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch)
{
	uint64_t own;

	while ((own = arrival_epoch(driver, tenant)) <= epoch) {
		uint64_t owed = hp_max(own, tenant->earliest);

		/* A host that polls can't tell in which of the epochs that it missed they came. */
		hp_owe(tenant->engine, owed);
		if (!driver->ops->receive(driver, tenant, driver->polls ? epoch : owed,
					  hp_cutoff(&driver->timing, own)))
			break;
	}
}

/* Returns whether there is anything to send. */
static bool prepare(struct hp_driver *driver, uint64_t epoch, struct phase *phase)
{
	uint64_t boundary = hp_boundary(&driver->timing, epoch);
	bool sending = driver->own_packets;
	struct hp_tenant *tenant;

	phase->start = driver->ops->now(driver);
	phase->length = phase->start < boundary ? boundary - phase->start : driver->timing.guard_ns;
	for_each_tenant(driver, tenant) {
		tenant->running = tenant_due(driver, tenant) <= epoch;
		if (tenant->running) {
			await_turn(driver, phase);
			receive(driver, tenant, epoch);
			sending |= driver->ops->prepare(driver, tenant, epoch);
		}
		phase->cells_before += tenant->cells;
	}
	return sending;
}

/* Half of what is left of the epoch, at the most. The rest is the host's. */
static void finish(struct hp_driver *driver, uint64_t epoch)
{
	const struct hp_timing *timing = &driver->timing;
	struct phase phase = {
		.start = driver->ops->now(driver),
		.length = hp_min(timing->guard_ns, timing->epoch_ns - timing->guard_ns) / 2,
	};
	struct hp_tenant *tenant;

	for_each_tenant(driver, tenant) {
		if (tenant->running) {
			await_turn(driver, &phase);
			driver->ops->finish(driver, tenant, epoch);
			tenant->earliest = epoch + 1;
		}
		phase.cells_before += tenant->cells;
	}
	if (phase.worked)
		await_turn(driver, &phase);
}

/* It is a function of which epochs were late, and so shows nothing that those did not. */
static void adapt_guard(struct hp_driver *driver, uint64_t epoch, bool late)
{
	uint64_t guard = driver->timing.guard_ns;

	for (; guard > driver->least_guard_ns && epoch - driver->calm_from >= CALM_EPOCHS;
	     driver->calm_from += CALM_EPOCHS)
		guard = hp_max(guard * GUARD_STEP / (GUARD_STEP + 1), driver->least_guard_ns);
	if (late) {
		guard = hp_min(guard + guard / GUARD_STEP, driver->timing.guard_cap_ns);
		driver->calm_from = epoch;
	}
	publish(driver->timing.guard_ns, guard);
}

static uint64_t begin(struct hp_driver *driver)
{
	uint64_t epoch = driver->polls ? hp_await_cutoff(driver, driver->next)
				       : hp_epoch_begun(&driver->timing, driver->ops->now(driver));

	driver->own_packets = false;
	driver->ops->collect(driver);
	return epoch;
}

bool hp_driver_run(struct hp_driver *driver)
{
	uint64_t epoch = begin(driver), due = hp_driver_due(driver), ended;
	struct phase phase = { 0 };
	bool sending, late;

	sending = prepare(driver, epoch, &phase);
	if (sending || phase.worked)
		ended = hp_await_boundary(driver, epoch);
	else
		ended = hp_max(epoch, hp_epoch_ended(&driver->timing, driver->ops->now(driver)));
	if (sending)
		driver->ops->send(driver, epoch);
	finish(driver, ended);

	/* An empty batch can still have delayed a release. */
	late = (sending || phase.worked) && ended > hp_min(due, epoch);
	publish(driver->late_batches, driver->late_batches + late);
	adapt_guard(driver, ended, (late && ended > epoch) || phase.overran);
	driver->next = ended + 1;
	return sending;
}

void hp_driver_work_ahead(struct hp_driver *driver)
{
	struct hp_tenant *tenant = hp_first(&driver->tenants, struct hp_tenant, link);
	uint64_t boundary = hp_boundary(&driver->timing, driver->next - 1);

	if (!tenant || exposed(driver))
		return;
	driver->ops->collect(driver);
	if (driver->ops->arrival(driver, tenant) >= boundary)
		return;
	hp_owe(tenant->engine, driver->next);
	driver->ops->receive(driver, tenant, driver->next, boundary);
}
