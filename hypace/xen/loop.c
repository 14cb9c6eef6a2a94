// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A reserved CPU, as a host of the epoch driver. Xen's idle loop calls it once an epoch.
 *
 * Guests cause most interrupts, and can time them. So they are off from shortly before the cutoff
 * until the last turn has ended, and are taken only with Xen's softirqs and while the driver rests.
 */
#include <xen/hypace.h>
#include <xen/init.h>
#include <xen/softirq.h>
#include <asm/io.h>

#include "host.h"

/* Longer than any interrupt handler should take. */
#define QUIET_NS MICROSECS(100)
/* With an epoch so long that there is this much to wait, halt until half of that remains. */
#define NAP_NS MICROSECS(300)
/* A batch must be ready this early, so that the spin always runs. */
#define MARGIN_NS MICROSECS(1)
#define REPORT_NS SECONDS(10)
#define LINUX_ENETDOWN 100

static uint64_t cf_check now(struct hp_driver *unused)
{
	return NOW();
}

static uint64_t cf_check spin(struct hp_driver *unused, uint64_t until)
{
	uint64_t time;

	smp_mb(); /* The batch's stores drain now, and not ahead of the doorbell. */
	do
		time = NOW();
	while (time < until);
	return time;
}

static void cf_check rest(struct hp_driver *unused, uint64_t until)
{
	local_irq_enable();
	while ((s_time_t)until - NOW() > QUIET_NS)
		continue;
	local_irq_disable();
}

static void take_arrivals(struct core *core)
{
	unsigned int budget = ARRIVALS_PER_CELL * core->options.batch;
	struct arrival *arrival = core->arrivals;

	/* Which frames belong to this epoch is settled before any of them is looked at. */
	for (core->arrived = 0; core->arrived < budget; core->arrived++, arrival++)
		if (!(arrival->frame = nic_receive(&core->nic, &arrival->bytes)))
			break;

	core->status.counters.frames_received += core->arrived;
	for (arrival = core->arrivals; arrival < core->arrivals + core->arrived; arrival++) {
		enum net_verdict verdict =
			net_receive(&core->net, arrival->frame, arrival->bytes, &arrival->datagram);

		arrival->tenant = NULL;
		if (verdict == NET_IGNORED ||
		    (verdict == NET_DATAGRAM && !engines_route(core, arrival)))
			core->status.counters.frames_ignored++;
	}
}

static void queue(struct core *core, size_t bytes)
{
	nic_send_queue(&core->nic, bytes);
	core->queued++;
}

int loop_send(struct core *core, const struct net_datagram *datagram)
{
	int bytes;

	if (core->queued == core->send_room)
		return core->nic.link_up ? ENOBUFS : LINUX_ENETDOWN;
	bytes = net_frame(&core->net, nic_send_buffer(&core->nic), datagram);
	if (bytes < 0)
		return -bytes;
	queue(core, bytes);
	return 0;
}

static void cf_check collect(struct hp_driver *driver)
{
	struct core *core = core_of(driver);
	size_t bytes;

	take_arrivals(core);
	core->queued = 0;
	core->send_room = nic_send_room(&core->nic);
	/* A query goes with the batch too, or its time would show how long the work took. */
	if (core->send_room && (bytes = net_query_frame(&core->net, nic_send_buffer(&core->nic))))
		queue(core, bytes);
	driver->own_packets = core->queued;
}

static void cf_check send(struct hp_driver *driver, uint64_t epoch)
{
	uint64_t after = NOW() - hp_boundary(&driver->timing, epoch);
	struct core *core = core_of(driver);
	struct hypace_host *status = &core->status;

	if (!core->queued)
		return;
	writel(core->nic.doorbell_value, core->nic.doorbell);
	status->counters.batches++;
	status->counters.frames_sent += core->queued;
	status->lateness[min(flsl(after), HYPACE_LATENESS_BUCKETS - 1)]++;
}

static const struct hp_driver_ops ops = {
	.now = now,
	.spin = spin,
	.rest = rest,
	.collect = collect,
	.arrival = engine_arrival,
	.receive = engine_receive,
	.prepare = engine_prepare,
	.send = send,
	.finish = engine_finish,
};

/* On another CPU, since the console is slow enough to make more batches late. */
static void cf_check report(void *argument)
{
	struct core *core = argument;
	const struct hypace_host *status = &core->status;
	const struct hypace_host_counters *counters = &status->counters;

	if (core->reported.link_up != status->link_up) {
		core->reported.link_up = status->link_up;
		hypace_log(XENLOG_WARNING, "the link is %s (CPU%u)",
			   status->link_up ? "up" : "down, or too slow", status->cpu);
	}
	if (core->reported.hangs != counters->transmit_hangs) {
		core->reported.hangs = counters->transmit_hangs;
		hypace_log(XENLOG_WARNING, "the NIC stopped sending, and was reset (CPU%u)",
			   status->cpu);
	}
	if (core->reported.departures != counters->late_batches + counters->late_turns) {
		core->reported.departures = counters->late_batches + counters->late_turns;
		hypace_log(XENLOG_WARNING,
			   "%lu late batches and %lu late turns so far; guard %lu us (CPU%u)",
			   counters->late_batches, counters->late_turns, status->guard_ns / 1000,
			   status->cpu);
	}
}

static void housekeep(struct core *core, s_time_t time)
{
	struct hypace_host *status = &core->status;
	struct nic *nic = &core->nic;

	nic_tend(nic, time);
	if (nic->link_up && !status->link_up) {
		net_start(&core->net, &core->options.net, nic->mac);
		memcpy(status->mac, nic->mac, sizeof(status->mac));
	}
	net_tick(&core->net, time);

	status->link_up = nic->link_up;
	status->nic = nic->sbdf.bdf;
	status->guard_ns = core->driver.timing.guard_ns;
	status->counters.late_batches = core->driver.late_batches;
	status->counters.late_turns = core->driver.late_turns;
	status->counters.frames_missed = nic->missed;
	status->counters.link_losses = nic->link_losses;
	status->counters.transmit_hangs = nic->hangs;
	status->counters.epochs++;
	if (time >= core->report_at) {
		core->report_at = time + REPORT_NS;
		tasklet_schedule_on_cpu(&core->report, 0);
	}
}

static void run_epoch(struct core *core)
{
	local_irq_disable();
	hp_driver_run(&core->driver);
	engines_serve(core);
	local_irq_enable();
	housekeep(core, hp_boundary(&core->driver.timing, core->driver.next - 1));
}

static void nap(struct core *core, s_time_t until)
{
	set_timer(&core->nap_timer, until);
	local_irq_disable();
	if (cpu_is_haltable(smp_processor_id()))
		safe_halt();
	else
		local_irq_enable();
}

bool hypace_idle(unsigned int cpu)
{
	struct core *core = core_on(cpu);
	s_time_t start;

	if (!core || system_state < SYS_STATE_active)
		return false;
	if (!core->driver.next)
		hp_driver_start(&core->driver);

	start = hp_cutoff(&core->driver.timing, core->driver.next);
	if (start - NOW() > NAP_NS)
		nap(core, start - NAP_NS / 2);
	else
		run_epoch(core);
	return true;
}

static void cf_check end_nap(void *unused)
{
}

void __init loop_init(struct core *core)
{
	const struct hypace_options *options = &core->options;
	uint64_t epoch_ns = MICROSECS(options->epoch_us);

	init_timer(&core->nap_timer, end_nap, NULL, options->cpu);
	softirq_tasklet_init(&core->report, report, core);
	core->status = (struct hypace_host){
		.cpu = options->cpu,
		.max_domains = CONFIG_HYPACE_MAX_DOMAINS,
		.epoch_ns = epoch_ns,
		.guard_ns = epoch_ns * 35 / 120, /* The paper's figures. */
		.guard_cap_ns = epoch_ns * 3 / 4,
		.heap = options->heap_mb * MB(1),
		.cells_per_epoch = options->batch,
	};
	memcpy(core->status.address, options->net.subnets[NET_IPV4].address.bytes + NET_IPV4_OFFSET,
	       sizeof(core->status.address));
	core->driver = (struct hp_driver){
		.ops = &ops,
		.polls = true,
		.timing.epoch_ns = epoch_ns,
		.timing.guard_ns = core->status.guard_ns,
		.timing.guard_cap_ns = core->status.guard_cap_ns,
		.timing.margin_ns = MARGIN_NS,
		/* Only the firmware can stall a spin, or under emulation, the host. */
		.timing.slack_ns = epoch_ns / 16,
	};
}
