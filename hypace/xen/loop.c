// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The reserved CPU, as a host of the epoch driver. Xen's idle loop calls it once an epoch.
 *
 * Guests cause most interrupts, and can time them. So they are off from shortly before the cutoff
 * until the last turn has ended, and are taken only with Xen's softirqs and while the driver rests.
 */
#include <xen/hypace.h>
#include <xen/init.h>
#include <xen/softirq.h>
#include <xen/tasklet.h>
#include <xen/timer.h>
#include <asm/io.h>

#include "host.h"

/* Longer than any interrupt handler should take. */
#define QUIET_NS MICROSECS(100)
/* With an epoch so long that there is this much to wait, halt until half of that remains. */
#define NAP_NS MICROSECS(300)
/* A batch must be ready this early, so that the spin always runs. */
#define MARGIN_NS MICROSECS(1)
#define LINK_POLL_NS MILLISECS(100)
#define REPORT_NS SECONDS(10)
/* Every cell may be acknowledged, and peers with longer epochs send in bursts. */
#define ARRIVALS_PER_CELL 4
#define ARRIVALS_MAX (ARRIVALS_PER_CELL * HYPACE_BATCH_MAX)

struct nic hypace_nic;
struct hypace_host hypace_status;

static struct net net;
static struct timer nap_timer;
static struct hp_driver driver;
static unsigned int send_room, queued;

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

/* Handles ARP, and returns the number of datagrams. */
static unsigned int take_arrivals(struct arrival *arrivals)
{
	static struct {
		uint8_t *data;
		size_t bytes;
	} frames[ARRIVALS_MAX];
	unsigned int count = 0, datagrams = 0, budget = ARRIVALS_PER_CELL * hypace_options.batch;
	struct nic *nic = &hypace_nic;

	/* Which frames belong to this epoch is settled before any of them is looked at. */
	while (count < budget &&
	       (frames[count].data = nic->driver->receive(nic, &frames[count].bytes)))
		count++;

	hypace_status.counters.frames_received += count;
	for (unsigned int i = 0; i < count; i++) {
		enum net_verdict verdict = net_receive(&net, frames[i].data, frames[i].bytes,
						       &arrivals[datagrams].datagram);

		if (verdict == NET_DATAGRAM)
			arrivals[datagrams++].payload = frames[i].data + NET_HEADER_BYTES;
		else if (verdict == NET_IGNORED)
			hypace_status.counters.frames_ignored++;
	}
	return datagrams;
}

static void queue(size_t bytes)
{
	hypace_nic.driver->send_queue(&hypace_nic, bytes);
	queued++;
}

int loop_send(const struct net_datagram *datagram, const uint8_t *payload)
{
	uint8_t *frame = hypace_nic.driver->send_buffer(&hypace_nic);
	size_t bytes;

	if (queued == send_room)
		return ENOBUFS;
	bytes = net_frame(&net, frame, datagram);
	if (!bytes)
		return LINUX_EHOSTUNREACH;
	memcpy(frame + NET_HEADER_BYTES, payload, datagram->bytes);
	queue(bytes);
	return 0;
}

static void cf_check collect(struct hp_driver *unused)
{
	static struct arrival arrivals[ARRIVALS_MAX];
	struct nic *nic = &hypace_nic;
	size_t bytes;

	engines_route(arrivals, take_arrivals(arrivals));
	queued = 0;
	send_room = nic->driver->send_room(nic);
	/* ARP goes with the batch too, or its time would show how long the work took. */
	if (send_room && (bytes = net_arp_frame(&net, nic->driver->send_buffer(nic))))
		queue(bytes);
	driver.own_packets = queued;
}

static void cf_check send(struct hp_driver *unused, uint64_t epoch)
{
	struct hypace_host *status = &hypace_status;
	uint64_t after = NOW() - hp_boundary(&driver.timing, epoch);

	if (!queued)
		return;
	writel(hypace_nic.doorbell_value, hypace_nic.doorbell);
	status->counters.batches++;
	status->counters.frames_sent += queued;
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
static void cf_check report(void *unused)
{
	static uint64_t departures;
	static uint32_t link_up;
	const struct hypace_host_counters *counters = &hypace_status.counters;

	if (link_up != hypace_status.link_up) {
		link_up = hypace_status.link_up;
		hypace_log(XENLOG_WARNING, "the link is %s", link_up ? "up" : "down, or too slow");
	}
	if (departures != counters->late_batches + counters->late_turns) {
		departures = counters->late_batches + counters->late_turns;
		hypace_log(XENLOG_WARNING,
			   "%lu late batches and %lu late turns so far; guard %lu us",
			   counters->late_batches, counters->late_turns,
			   hypace_status.guard_ns / 1000);
	}
}

static DECLARE_SOFTIRQ_TASKLET(report_tasklet, report, NULL);

static void housekeep(s_time_t time)
{
	static s_time_t poll_at, report_at;
	struct nic *nic = &hypace_nic;

	nic->driver->receive_done(nic);
	net_tick(&net, time);
	if (time >= poll_at) {
		poll_at = time + LINK_POLL_NS;
		hypace_status.link_up = nic->driver->link_up(nic);
		hypace_status.counters.frames_missed += nic->driver->missed(nic);
	}
	if (time >= report_at) {
		report_at = time + REPORT_NS;
		tasklet_schedule_on_cpu(&report_tasklet, 0);
	}
}

static void run_epoch(void)
{
	local_irq_disable();
	hp_driver_run(&driver);
	engines_serve(&driver);
	local_irq_enable();

	housekeep(hp_boundary(&driver.timing, driver.next - 1));
	hypace_status.guard_ns = driver.timing.guard_ns;
	hypace_status.counters.late_batches = driver.late_batches;
	hypace_status.counters.late_turns = driver.late_turns;
	hypace_status.counters.epochs++;
}

static void nap(s_time_t until)
{
	set_timer(&nap_timer, until);
	local_irq_disable();
	if (cpu_is_haltable(smp_processor_id()))
		safe_halt();
	else
		local_irq_enable();
}

bool hypace_idle(unsigned int cpu)
{
	s_time_t start;

	if (!hypace_running || cpu != hypace_options.cpu || system_state < SYS_STATE_active)
		return false;
	if (!driver.next) {
		nic_start(&hypace_nic);
		hp_driver_start(&driver);
	}

	start = hp_cutoff(&driver.timing, driver.next);
	if (start - NOW() > NAP_NS)
		nap(start - NAP_NS / 2);
	else
		run_epoch();
	return true;
}

static void cf_check end_nap(void *unused)
{
}

void __init loop_init(void)
{
	const struct hypace_options *options = &hypace_options;
	uint64_t epoch_ns = MICROSECS(options->epoch_us);
	uint32_t address = cpu_to_be32(options->address);

	net.address = options->address;
	net.netmask = options->netmask;
	net.gateway.address = options->gateway;
	memcpy(net.mac, hypace_nic.mac, sizeof(net.mac));
	init_timer(&nap_timer, end_nap, NULL, options->cpu);

	hypace_status = (struct hypace_host){
		.cpu = options->cpu,
		.nic = options->nic.bdf,
		.max_domains = CONFIG_HYPACE_MAX_DOMAINS,
		.epoch_ns = epoch_ns,
		.guard_ns = epoch_ns * 35 / 120, /* The paper's figures. */
		.guard_cap_ns = epoch_ns * 3 / 4,
		.heap = options->heap_mb * MB(1),
		.cells_per_epoch = options->batch,
	};
	driver = (struct hp_driver){
		.ops = &ops,
		.polls = true,
		.timing.epoch_ns = epoch_ns,
		.timing.guard_ns = hypace_status.guard_ns,
		.timing.guard_cap_ns = hypace_status.guard_cap_ns,
		.timing.margin_ns = MARGIN_NS,
		/* Only the firmware can stall a spin, or under emulation, the host. */
		.timing.slack_ns = epoch_ns / 16,
	};
	memcpy(hypace_status.address, &address, sizeof(address));
	memcpy(hypace_status.mac, net.mac, sizeof(net.mac));
}
