// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The timing loop. How long any call into an engine takes is secret, and so is how long the tenant
 * keeps the CPU. Neither may show:
 *
 * - Which epoch an engine runs next, and which arrivals it gets, follow from its schedule and the
 *   kernel's stamps. Neither depends on when this thread gets to it.
 * - A batch leaves at the end of a spin, and all that follows it is done before the next cutoff.
 * - An epoch that is not done in time is finished as a later one, which the engine counts.
 */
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
#include "util.h"

#define EVENTS_MAX (HD_LINKS_MAX * PACER_ENDPOINTS_MAX + 2)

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

/* The next epoch that some tenant has work in, or HP_NEVER. */
static uint64_t plan(const struct hd_core *core)
{
	uint64_t epoch = core->calls ? core->next : HP_NEVER;

	for (unsigned int i = 0; i < core->tenant_count; i++) {
		uint64_t due = hd_tenant_due(core->tenants[i], &core->timing);

		epoch = hd_min(epoch, due);
	}
	return hd_max(epoch, core->next);
}

/* Sleeps until the cutoff of an epoch with work. Returns the last epoch whose cutoff has passed. */
static uint64_t await_cutoff(struct hd_core *core)
{
	const struct hd_timing *timing = &core->timing;

	for (;;) {
		uint64_t epoch = plan(core), begun = hd_epoch_begun(timing, hd_now());
		struct itimerspec alarm = { 0 };

		if (epoch <= begun) {
			collect(core, 0);
			return begun;
		}
		/* No arrival can come before this one, so arrivals need not wake the core. */
		if (epoch == hd_max(core->next, begun + 1)) {
			if (epoch > core->next)
				collect(core, 0);
			if (plan(core) == epoch)
				hd_sleep_until(hd_cutoff(timing, epoch));
			continue;
		}
		if (epoch != HP_NEVER)
			alarm.it_value = hd_timespec(hd_cutoff(timing, epoch));
		timerfd_settime(core->timer, TFD_TIMER_ABSTIME, &alarm, NULL);
		collect(core, -1);
	}
}

/* Returns whether there is anything to send. A tenant that is behind runs the epoch it missed. */
static bool prepare(struct hd_core *core, uint64_t epoch)
{
	bool sending = false;

	for (unsigned int i = 0; i < core->tenant_count; i++) {
		struct hd_tenant *tenant = core->tenants[i];
		uint64_t due = hd_tenant_due(tenant, &core->timing);

		tenant->batch.count = 0;
		if (due > epoch)
			continue;
		hd_tenant_receive(tenant, due, hd_cutoff(&core->timing, due));
		hd_tenant_prepare(tenant, due);
		sending |= tenant->batch.count > 0;
	}
	return sending;
}

/* `ended` is the last boundary that has passed. Without a spin, that may be the one before. */
static void finish(struct hd_core *core, uint64_t ended)
{
	bool late = false;

	for (unsigned int i = 0; i < core->tenant_count; i++) {
		struct hd_tenant *tenant = core->tenants[i];

		if (tenant->running == HP_NEVER)
			continue;
		late |= tenant->batch.count && tenant->running < ended;
		hd_tenant_finish(tenant, hd_max(tenant->running, ended));
	}
	if (late) {
		hd_poke(core->late, core->late + 1);
		hd_raise_guard(&core->timing);
	}
}

/* Returns whether a batch was sent. */
static bool run_epoch(struct hd_core *core, uint64_t epoch)
{
	uint64_t first = plan(core), ended;
	bool sending = prepare(core, epoch);

	if (sending) {
		ended = hd_await_boundary(&core->timing, epoch);
		for (unsigned int i = 0; i < core->tenant_count; i++)
			hd_batch_send(&core->tenants[i]->batch);
	} else {
		ended = hd_epoch_ended(&core->timing, hd_now());
	}
	finish(core, ended);
	core->next = hd_max(first, ended) + 1;
	return sending;
}

/*
 * What arrived before the boundary that just passed belongs to the next epoch, and need not wait
 * for its guard. Else a late batch would leave the next one two epochs' arrivals, and make it late.
 */
static void work_ahead(struct hd_core *core)
{
	collect(core, 0);
	for (unsigned int i = 0; i < core->tenant_count; i++)
		if (core->tenants[i]->earliest == core->next)
			hd_tenant_receive(core->tenants[i], core->next,
					  hd_boundary(&core->timing, core->next - 1));
}

static void describe_host(const struct hd_core *core, const struct hd_tenant *tenant,
			  struct pacer_host_status *status)
{
	uint32_t flags = core->flags;

	for (int i = 0; i < PACER_ENDPOINTS_MAX; i++) {
		if (tenant->endpoints[i] && !tenant->endpoints[i]->socket.gso)
			flags &= ~PACER_HOST_GSO;
		if (tenant->endpoints[i] && !tenant->endpoints[i]->socket.gro)
			flags &= ~PACER_HOST_GRO;
	}
	*status = (struct pacer_host_status){
		.flags = flags,
		.cpu = hd_max(core->cpu, 0),
		.epoch_ns = core->timing.epoch_ns,
		.guard_ns = core->timing.guard_ns,
		.guard_cap_ns = core->timing.guard_cap_ns,
		.send_errors = tenant->batch.send_errors,
		.last_send_errno = tenant->batch.last_errno,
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

static void run_command(struct hd_core *core, struct hd_tenant *tenant,
			struct pacer_command *command)
{
	uint64_t due = hd_tenant_due(tenant, &core->timing);

	/* An epoch that this tenant missed must still be run, so that it is counted. */
	tenant->earliest = hd_max(tenant->earliest, hd_min(due, core->next));
	hp_command(tenant->engine, tenant->earliest, command);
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
			run_command(core, call->tenant, command);
	}
}

/* Returns whether the tenant has gone. Its peers may be too many for one batch. */
static bool leave(struct hd_core *core, struct hd_call *call)
{
	struct hd_tenant *tenant = call->tenant;
	unsigned int i = 0;

	if (!call->farewells) {
		run_command(core, tenant,
			    &(struct pacer_command){ .version = PACER_ABI_VERSION,
						     .op = PACER_OP_STOP });
		call->farewells = tenant->limits.tunnels / tenant->limits.cells_per_epoch + 3;
	}
	if (--call->farewells && hp_next_epoch(tenant->engine) <= core->next)
		return false;

	for (int j = 0; j < PACER_ENDPOINTS_MAX; j++)
		unwatch(core, tenant->endpoints[j]);
	while (core->tenants[i] != tenant)
		i++;
	core->tenant_count--;
	memmove(&core->tenants[i], &core->tenants[i + 1],
		(core->tenant_count - i) * sizeof(core->tenants[0]));
	return true;
}

static void answer_calls(struct hd_core *core)
{
	for (struct hd_call **place = &core->calls, *call; (call = *place);) {
		if (call->errand == HD_JOIN) {
			call->tenant->earliest = core->next;
			core->tenants[core->tenant_count++] = call->tenant;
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
	if (core->priority && hd_make_realtime(core->priority))
		core->flags |= PACER_HOST_REALTIME;
	sem_post(&core->started);

	for (;;) {
		bool sent = run_epoch(core, await_cutoff(core));

		answer_calls(core);
		if (sent)
			work_ahead(core);
	}
	return NULL;
}

void hd_core_start(struct hd_core *core, const struct hd_options *options, int cpu)
{
	pthread_t thread;

	*core = (struct hd_core){
		.timing = options->timing,
		.cpu = cpu,
		.priority = options->priority,
		.flags = PACER_HOST_GRO | (options->gso ? PACER_HOST_GSO : 0) |
			 (options->key_file ? PACER_HOST_EXPORTS_KEYS : 0),
		.wakeup = eventfd(0, EFD_CLOEXEC),
		.epoll = epoll_create1(EPOLL_CLOEXEC),
		.timer = timerfd_create(HD_CLOCK, TFD_CLOEXEC),
	};
	hd_timing_start(&core->timing, options->phase_ns);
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
