// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The reserved CPU. Xen's idle loop calls it once an epoch:
 *
 *   boundary - guard                     boundary
 *   | take arrivals, prepare, spin ..... | doorbell, finish, one request, Xen's softirqs
 *
 * The guard is the paper's delta-xmit. Guests cause most interrupts, so they are taken only with
 * the softirqs, and early in a long spin.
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
static uint64_t next_epoch; /* 0 until the NIC has started. */
static unsigned int send_room, queued;
static struct {
	s_time_t start, length;
} phase;

static s_time_t boundary(uint64_t epoch)
{
	return epoch * hypace_status.epoch_ns;
}

static uint64_t current_epoch(void)
{
	return NOW() / hypace_status.epoch_ns + 1;
}

/* Called and returns with interrupts off. Returns the time. */
static s_time_t spin_until(s_time_t deadline)
{
	s_time_t now = NOW();

	if (deadline - now > QUIET_NS) {
		local_irq_enable();
		while (deadline - NOW() > QUIET_NS)
			continue;
		local_irq_disable();
	}
	while (now < deadline)
		now = NOW();
	return now;
}

static void raise_guard(void)
{
	/* By a fixed step, since the time that the work took is secret. */
	hypace_status.guard_ns = min(hypace_status.guard_ns * 9 / 8, hypace_status.guard_cap_ns);
}

static void begin_phase(s_time_t start, s_time_t length)
{
	phase.start = start;
	phase.length = length;
}

void loop_await_turn(unsigned int part, unsigned int whole)
{
	s_time_t turn = phase.start + phase.length * part / whole;

	if (part && NOW() > turn)
		hypace_status.counters.late_turns++;
	spin_until(turn);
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

/* Returns whether there was any work. */
static bool prepare(uint64_t epoch)
{
	static struct arrival arrivals[ARRIVALS_MAX];
	unsigned int count = take_arrivals(arrivals);
	uint64_t late_turns = hypace_status.counters.late_turns;
	struct nic *nic = &hypace_nic;
	size_t bytes;
	bool worked;

	queued = 0;
	send_room = nic->driver->send_room(nic);
	worked = engines_prepare(epoch, arrivals, count);
	if (late_turns != hypace_status.counters.late_turns)
		raise_guard();
	/* ARP goes with the batch too, or its time would show how long the work took. */
	if (queued < send_room && (bytes = net_arp_frame(&net, nic->driver->send_buffer(nic))))
		queue(bytes);
	return worked || queued;
}

/* Returns the epoch at whose boundary the batch left. An empty one can still delay a release. */
static uint64_t send_batch(uint64_t epoch)
{
	/* Only the firmware can stall the spin itself, or under emulation, the host. */
	s_time_t tolerance = hypace_status.epoch_ns / 16, now;
	struct hypace_host *status = &hypace_status;
	uint64_t sent;

	smp_mb(); /* The batch's stores drain now, and not ahead of the doorbell. */
	do {
		sent = max(epoch, (NOW() + MARGIN_NS) / status->epoch_ns + 1);
		now = spin_until(boundary(sent));
	} while (now - boundary(sent) > tolerance);
	if (queued) {
		writel(hypace_nic.doorbell_value, hypace_nic.doorbell);
		status->counters.batches++;
		status->counters.frames_sent += queued;
		status->lateness[min(flsl(now - boundary(epoch)), HYPACE_LATENESS_BUCKETS - 1)]++;
	}
	if (sent != epoch) {
		status->counters.late_batches++;
		raise_guard();
	}
	return sent;
}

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

static void housekeep(s_time_t now)
{
	static s_time_t poll_at, report_at;
	struct nic *nic = &hypace_nic;

	nic->driver->receive_done(nic);
	net_tick(&net, now);
	if (now >= poll_at) {
		poll_at = now + LINK_POLL_NS;
		hypace_status.link_up = nic->driver->link_up(nic);
		hypace_status.counters.frames_missed += nic->driver->missed(nic);
	}
	if (now >= report_at) {
		report_at = now + REPORT_NS;
		tasklet_schedule_on_cpu(&report_tasklet, 0);
	}
}

static void run_epoch(uint64_t epoch, s_time_t start)
{
	uint64_t sent;

	local_irq_disable();
	spin_until(start);
	begin_phase(start, hypace_status.guard_ns);
	sent = prepare(epoch) ? send_batch(epoch) : epoch;
	next_epoch = sent + 1;

	/* Half of the time until the next epoch's work. The rest is for a request, and for Xen. */
	begin_phase(boundary(sent), (hypace_status.epoch_ns - hypace_status.guard_ns) / 2);
	engines_finish(sent);
	engines_serve(next_epoch);
	local_irq_enable();

	housekeep(boundary(sent));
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
	uint64_t epoch;
	s_time_t start;

	if (!hypace_running || cpu != hypace_options.cpu || system_state < SYS_STATE_active)
		return false;
	if (!next_epoch) {
		nic_start(&hypace_nic);
		next_epoch = current_epoch();
	}

	/* After a stall, an epoch that had work still runs, so that its batch is counted as late.
	 */
	epoch = max(next_epoch, min(engines_next_epoch(), current_epoch()));
	start = boundary(epoch) - hypace_status.guard_ns;
	if (start - NOW() > NAP_NS)
		nap(start - NAP_NS / 2);
	else
		run_epoch(epoch, start);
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
	memcpy(hypace_status.address, &address, sizeof(address));
	memcpy(hypace_status.mac, net.mac, sizeof(net.mac));
}
