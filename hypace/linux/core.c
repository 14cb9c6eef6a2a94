// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A core's thread: what the epoch driver needs of Linux, sleep between epochs, and errands. */
#include "core.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "cpu.h"
#include "realtime.h"
#include "util.h"

#define EVENTS_MAX (HD_LINKS_MAX * PACER_ENDPOINTS_MAX + 2)
/* Of a CPU. At real-time priority, more would leave the rest of the machine nothing. */
#define REALTIME_PERCENT 90

static int watch(struct hd_core *core, int fd, uint32_t events, struct hd_endpoint *endpoint)
{
	return epoll_ctl(core->epoll, EPOLL_CTL_ADD, fd,
			 &(struct epoll_event){ .events = events, .data.ptr = endpoint });
}

static void unwatch(struct hd_core *core, const struct hd_endpoint *endpoint)
{
	if (endpoint)
		epoll_ctl(core->epoll, EPOLL_CTL_DEL, endpoint->socket.fd, NULL);
}

/* Takes the packets and the calls that have come, for all tenants, before any payload work. */
static void collect(struct hd_core *core, int timeout_ms)
{
	struct epoll_event events[EVENTS_MAX];
	int count = epoll_wait(core->epoll, events, EVENTS_MAX, timeout_ms);
	struct hd_call *call = __atomic_exchange_n(&core->posted, NULL, __ATOMIC_ACQUIRE), *next;

	for (int i = 0; i < count; i++)
		if (events[i].data.ptr)
			hd_endpoint_read(events[i].data.ptr);
	for (; call; call = next) {
		next = call->next;
		call->next = core->calls;
		core->calls = call;
	}
}

static struct hd_tenant *ours(struct hp_tenant *tenant)
{
	return hp_container(tenant, struct hd_tenant, driven);
}

static uint64_t now(struct hp_driver *driver)
{
	return hd_now();
}

static uint64_t spin(struct hp_driver *driver, uint64_t until)
{
	return hd_spin_until(until);
}

static void rest(struct hp_driver *driver, uint64_t until)
{
	hd_sleep_until(until - driver->timing.guard_ns);
}

static void collect_now(struct hp_driver *driver)
{
	collect(hp_container(driver, struct hd_core, driver), 0);
}

static uint64_t arrival(struct hp_driver *driver, struct hp_tenant *tenant)
{
	return hd_tenant_arrival(ours(tenant));
}

static bool receive(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch, uint64_t ns)
{
	return hd_tenant_receive(ours(tenant), epoch, ns);
}

static bool prepare(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch)
{
	return hd_tenant_prepare(ours(tenant), epoch);
}

static void rehearse(struct hp_driver *driver)
{
	for (struct hp_link *link = driver->tenants.first; link; link = link->next) {
		struct hp_tenant *tenant = hp_container(link, struct hp_tenant, link);

		if (tenant->running && ours(tenant)->batch.count) {
			hd_batch_rehearse(&ours(tenant)->batch);
			return;
		}
	}
}

static void send_batches(struct hp_driver *driver, uint64_t epoch)
{
	for (struct hp_link *link = driver->tenants.first; link; link = link->next) {
		struct hp_tenant *tenant = hp_container(link, struct hp_tenant, link);

		if (tenant->running)
			hd_batch_send(&ours(tenant)->batch);
	}
}

static void finish(struct hp_driver *driver, struct hp_tenant *tenant, uint64_t epoch)
{
	hd_tenant_finish(ours(tenant), epoch);
}

static const struct hp_driver_ops ops = {
	.now = now,
	.spin = spin,
	.rest = rest,
	.collect = collect_now,
	.arrival = arrival,
	.receive = receive,
	.prepare = prepare,
	.rehearse = rehearse,
	.send = send_batches,
	.finish = finish,
};

/* The next epoch with work or an errand, or HP_NEVER. */
static uint64_t plan(struct hd_core *core)
{
	return core->calls ? core->driver.next : hp_driver_due(&core->driver);
}

/* Sleeps until the cutoff of such an epoch has passed. */
static void await_work(struct hd_core *core)
{
	const struct hp_timing *timing = &core->driver.timing;

	for (;;) {
		uint64_t epoch = plan(core), begun = hp_epoch_begun(timing, hd_now());
		struct itimerspec alarm = { 0 };

		if (epoch <= begun)
			return;
		/* No arrival can come before this one, so arrivals need not wake the core. */
		if (epoch == hd_max(core->driver.next, begun + 1)) {
			if (epoch > core->driver.next)
				collect(core, 0);
			if (plan(core) == epoch)
				hd_sleep_until(hp_cutoff(timing, epoch));
			continue;
		}
		if (epoch != HP_NEVER)
			alarm.it_value = hd_timespec(hp_cutoff(timing, epoch));
		timerfd_settime(core->timer, TFD_TIMER_ABSTIME, &alarm, NULL);
		collect(core, -1);
	}
}

static void describe_host(const struct hd_core *core, const struct hd_tenant *tenant,
			  struct pacer_host_status *status)
{
	uint32_t flags = core->flags | (core->realtime ? PACER_HOST_REALTIME : 0);

	for (int i = 0; i < PACER_ENDPOINTS_MAX; i++) {
		if (tenant->endpoints[i] && !tenant->endpoints[i]->socket.gso)
			flags &= ~PACER_HOST_GSO;
		if (tenant->endpoints[i] && !tenant->endpoints[i]->socket.gro)
			flags &= ~PACER_HOST_GRO;
	}
	*status = (struct pacer_host_status){
		.flags = flags,
		.cpu = hd_max(core->cpu, 0),
		.epoch_ns = core->driver.timing.epoch_ns,
		.guard_ns = core->driver.timing.guard_ns,
		.guard_cap_ns = core->driver.timing.guard_cap_ns,
		.send_errors = tenant->batch.send_errors,
		.last_send_errno = tenant->batch.last_errno,
		.late_turns = core->driver.late_turns,
	};
}

static void swap_endpoint(struct hd_core *core, struct hd_tenant *tenant,
			  struct pacer_command *command, struct hd_endpoint **endpoint)
{
	struct hd_endpoint *new = *endpoint;

	if (watch(core, new->socket.fd, EPOLLIN, new)) {
		command->result = PACER_HOST_ERROR;
		command->host_errno = errno;
		return;
	}
	*endpoint = tenant->endpoints[new->index];
	tenant->endpoints[new->index] = new;
	unwatch(core, *endpoint);
}

static void run_commands(struct hd_core *core, struct hd_call *call)
{
	for (unsigned int i = 0; i < call->count; i++) {
		struct pacer_command *command = &call->commands[i];

		if (call->endpoints[i])
			swap_endpoint(core, call->tenant, command, &call->endpoints[i]);
		else if (command->version == PACER_ABI_VERSION && command->op == PACER_OP_HOST)
			describe_host(core, call->tenant, &command->host);
		else if (command->version != PACER_ABI_VERSION || command->op != PACER_OP_BIND)
			hp_driver_command(&core->driver, &call->tenant->driven, command);
	}
}

/* Returns whether the tenant has gone. Its peers may be too many for one batch. */
static bool leave(struct hd_core *core, struct hd_call *call)
{
	struct hd_tenant *tenant = call->tenant;

	if (!call->farewells) {
		hp_driver_command(&core->driver, &tenant->driven,
				  &(struct pacer_command){ .version = PACER_ABI_VERSION,
							   .op = PACER_OP_STOP });
		call->farewells = tenant->limits.tunnels / tenant->limits.cells_per_epoch + 3;
	}
	if (--call->farewells && hp_next_epoch(tenant->engine) <= core->driver.next)
		return false;

	for (int j = 0; j < PACER_ENDPOINTS_MAX; j++)
		unwatch(core, tenant->endpoints[j]);
	hp_driver_leave(&core->driver, &tenant->driven);
	return true;
}

static void answer_calls(struct hd_core *core)
{
	for (struct hd_call **place = &core->calls, *call; (call = *place);) {
		if (call->errand == HD_JOIN) {
			hp_driver_join(&core->driver, &call->tenant->driven, call->tenant->engine,
				       call->tenant->limits.cells_per_epoch);
		} else if (call->errand == HD_COMMANDS) {
			run_commands(core, call);
		} else if (!leave(core, call)) {
			place = &call->next;
			continue;
		}
		*place = call->next;
		sem_post(&call->done);
	}
}

static void *run(void *argument)
{
	struct hd_core *core = argument;

	core->thread = gettid();
	prctl(PR_SET_NAME, "hypaced-core");
	prctl(PR_SET_TIMERSLACK, 1);
	if (core->cpu >= 0 && hd_pin(core->cpu))
		core->flags |= PACER_HOST_PINNED;
	if (!core->priority || realtime_enter(core->priority, REALTIME_PERCENT, &core->realtime))
		hd_ask_short_slice(core->driver.timing.epoch_ns);
	sem_post(&core->started);

	for (;;) {
		bool sent;

		await_work(core);
		sent = hp_driver_run(&core->driver);
		answer_calls(core);
		if (sent)
			hp_driver_work_ahead(&core->driver);
	}
	return NULL;
}

void hd_core_start(struct hd_core *core, const struct hd_options *options, int cpu)
{
	pthread_t thread;

	*core = (struct hd_core){
		.driver = { .ops = &ops, .timing = options->timing },
		.cpu = cpu,
		.priority = options->priority,
		.flags = PACER_HOST_GRO | (options->gso ? PACER_HOST_GSO : 0) |
			 (options->key_file ? PACER_HOST_EXPORTS_KEYS : 0),
		.wakeup = eventfd(0, EFD_CLOEXEC),
		.epoll = epoll_create1(EPOLL_CLOEXEC),
		.timer = timerfd_create(HD_CLOCK, TFD_CLOEXEC),
	};
	hd_timing_start(&core->driver.timing, options->phase_ns);
	hp_driver_start(&core->driver);
	sem_init(&core->started, 0, 0);
	/* Only their edges matter, so neither is ever read. */
	if (watch(core, core->wakeup, EPOLLIN | EPOLLET, NULL) ||
	    watch(core, core->timer, EPOLLIN | EPOLLET, NULL) ||
	    (errno = pthread_create(&thread, NULL, run, core)))
		hd_die(HD_EXIT_FAILED, "can't start a core: %s", strerror(errno));
	while (sem_wait(&core->started))
		;
	if (cpu >= 0 && !(core->flags & PACER_HOST_PINNED))
		hd_die(HD_EXIT_USAGE, "--cpus: CPU %d is offline, or outside this cpuset", cpu);
}

void hd_core_call(struct hd_core *core, struct hd_call *call)
{
	sem_init(&call->done, 0, 0);
	call->farewells = 0;
	call->next = hd_peek(core->posted);
	while (!__atomic_compare_exchange_n(&core->posted, &call->next, call, false,
					    __ATOMIC_RELEASE, __ATOMIC_RELAXED))
		;
	eventfd_write(core->wakeup, 1);
	while (sem_wait(&call->done))
		;
	sem_destroy(&call->done);
}
