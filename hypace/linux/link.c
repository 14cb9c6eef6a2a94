// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "link.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cpu.h"
#include "util.h"

#define ATTACH_TIMEOUT_S 10
#define JUNK_RATE_MAX 32000 /* a second; more would eat into the guard */
#define REPEAT_NS (10 * NS_PER_S)

struct link {
	int fd;
	unsigned int slot;
	struct hd_core *core; /* set while the reservation is held */
	struct hp_budget cost;
	struct hd_tenant tenant;
	struct hd_call call;
	struct pacer_address bound[PACER_ENDPOINTS_MAX];

	/* Under the lock. */
	bool attached, told_gso;
	uint64_t told_errors, told_ns;
};

static struct {
	const struct hd_options *options;
	struct hd_core *cores;
	int ended;

	pthread_mutex_t lock; /* for the rest */
	struct link *all[HD_LINKS_MAX];
	unsigned int count;
	struct hp_budget left; /* but for its cells */
	uint64_t cells_left[HD_CORES_MAX];
} links = { .lock = PTHREAD_MUTEX_INITIALIZER };

union descriptor_control {
	struct cmsghdr header;
	uint8_t bytes[CMSG_SPACE(sizeof(int))];
};

static unsigned int least_reserved_core(void)
{
	unsigned int best = 0;

	for (unsigned int i = 1; i < links.options->core_count; i++)
		if (links.cells_left[i] > links.cells_left[best])
			best = i;
	return best;
}

static bool reserve(struct link *link, struct pacer_attach *attach)
{
	const struct hp_budget *most = &links.options->tenant;
	struct hp_budget offer;
	unsigned int core;

	link->cost = hp_budget_of(&attach->limits, hd_cipher);
	pthread_mutex_lock(&links.lock);
	core = attach->core ? attach->core - 1 : least_reserved_core();
	links.left.cells_per_epoch = links.cells_left[core];
	offer = (struct hp_budget){
		.memory = hd_min(links.left.memory, most->memory),
		.flows = hd_min(links.left.flows, most->flows),
		.cells_per_epoch = hd_min(links.left.cells_per_epoch, most->cells_per_epoch),
	};
	attach->memory = link->cost.memory;
	attach->memory_left = offer.memory;
	attach->flows_left = offer.flows;
	attach->cells_per_epoch_left = offer.cells_per_epoch;
	if (hp_budget_take(&offer, &link->cost) && hp_budget_take(&links.left, &link->cost)) {
		links.cells_left[core] = links.left.cells_per_epoch;
		link->core = &links.cores[core];
		attach->core = core + 1;
	}
	pthread_mutex_unlock(&links.lock);
	return link->core;
}

static void release(struct link *link)
{
	pthread_mutex_lock(&links.lock);
	hp_budget_return(&links.left, &link->cost);
	links.cells_left[link->core - links.cores] += link->cost.cells_per_epoch;
	pthread_mutex_unlock(&links.lock);
	link->core = NULL;
}

static void set_attached(struct link *link, bool attached)
{
	pthread_mutex_lock(&links.lock);
	link->attached = attached;
	pthread_mutex_unlock(&links.lock);
}

static void call_core(struct link *link, enum hd_errand errand)
{
	link->call.errand = errand;
	link->call.tenant = &link->tenant;
	hd_core_call(link->core, &link->call);
}

/* Returns the message's true length. `fd` is the first descriptor that came with it, or -1. */
static ssize_t receive_attach(struct link *link, struct pacer_attach *attach, int *fd)
{
	union descriptor_control control;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ attach, sizeof(*attach) },
		.msg_iovlen = 1,
		.msg_control = &control,
		/* Not CMSG_SPACE, whose padding would let a second descriptor in. */
		.msg_controllen = CMSG_LEN(sizeof(int)),
	};
	struct timeval timeout = { .tv_sec = links.options->socket ? ATTACH_TIMEOUT_S : 0 };
	ssize_t length;

	setsockopt(link->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	do
		length = recvmsg(link->fd, &message, MSG_TRUNC | MSG_CMSG_CLOEXEC);
	while (length < 0 && errno == EINTR);
	timeout = (struct timeval){ .tv_usec = HD_SHIELD_TICK_US };
	setsockopt(link->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));

	*fd = -1;
	if (length >= 0 && message.msg_controllen == CMSG_LEN(sizeof(int)) &&
	    control.header.cmsg_type == SCM_RIGHTS)
		memcpy(fd, CMSG_DATA(&control.header), sizeof(*fd));
	return length;
}

static void answer_attach(struct link *link, struct pacer_attach *attach, int bell)
{
	union descriptor_control control = { .bytes = { 0 } };
	struct msghdr message = {
		.msg_iov = &(struct iovec){ attach, sizeof(*attach) },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = bell >= 0 ? sizeof(control) : 0,
	};

	control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(int)),
					   .cmsg_level = SOL_SOCKET,
					   .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&control.header), &bell, sizeof(bell));
	attach->version = PACER_LINK_VERSION;
	attach->epoch_ns = links.options->timing.epoch_ns;
	sendmsg(link->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static enum pacer_result admit(struct link *link, struct pacer_attach *attach, size_t length,
			       int region, int *bell)
{
	static const uint64_t zeros[4];

	attach->host_errno = 0;
	if (attach->version != PACER_LINK_VERSION || attach->limits.version != PACER_ABI_VERSION)
		return PACER_BAD_VERSION;
	if (length != sizeof(*attach) || region < 0)
		return PACER_BAD_COMMAND;
	if (!hp_size(&attach->limits, hd_cipher) || attach->core > links.options->core_count ||
	    memcmp(attach->reserved, zeros, sizeof(zeros)) != 0)
		return PACER_BAD_VALUE;
	if (!reserve(link, attach))
		return PACER_OVERSUBSCRIBED;
	attach->host_errno = hd_tenant_init(&link->tenant, &attach->limits, region,
					    &link->core->driver.timing, bell);
	if (attach->host_errno) {
		hd_tenant_free(&link->tenant);
		release(link);
		return PACER_HOST_ERROR;
	}
	call_core(link, HD_JOIN);
	set_attached(link, true);
	return PACER_OK;
}

static bool attach_tenant(struct link *link)
{
	struct pacer_attach attach = { 0 };
	int region, bell = -1;
	ssize_t length = receive_attach(link, &attach, &region);

	if (length > 0) {
		attach.result = admit(link, &attach, length, region, &bell);
		answer_attach(link, &attach, bell);
	}
	if (region >= 0)
		close(region);
	if (bell >= 0)
		close(bell);
	return link->core;
}

/* Answers a PACER_OP_BIND. Returns the endpoint for the core to put in place, if there is one. */
static struct hd_endpoint *open_port(struct link *link, struct pacer_command *command)
{
	struct pacer_bind *bind = &command->bind;
	uint16_t port = bind->address.port;
	struct hd_endpoint *endpoint;

	if (bind->endpoint >= PACER_ENDPOINTS_MAX || bind->address.reserved) {
		command->result = PACER_BAD_VALUE;
		return NULL;
	}
	if (port && !memcmp(&link->bound[bind->endpoint], &bind->address, sizeof(bind->address)))
		return NULL;
	if (port && (port < links.options->first_port || port > links.options->last_port)) {
		command->result = PACER_OVERSUBSCRIBED;
		return NULL;
	}
	endpoint = hd_endpoint_open(bind, &link->tenant.limits);
	if (!endpoint) {
		command->result = PACER_HOST_ERROR;
		command->host_errno = errno;
		return NULL;
	}
	endpoint->socket.gso &= links.options->gso;
	link->bound[bind->endpoint] = bind->address = endpoint->socket.address;
	return endpoint;
}

/* Waits a tick for a command, and takes those behind it. Returns whether the link is good. */
static bool read_commands(struct link *link)
{
	struct hd_call *call = &link->call;

	for (call->count = 0; call->count < PACER_LINK_COMMANDS_AHEAD;) {
		struct pacer_command *command = &call->commands[call->count];
		ssize_t length = recv(link->fd, command, sizeof(*command),
				      MSG_TRUNC | (call->count ? MSG_DONTWAIT : 0));

		if (length < 0 && errno == EINTR)
			continue;
		if (length != sizeof(*command))
			return length < 0 && errno == EAGAIN;
		command->result = PACER_OK;
		command->host_errno = 0;
		call->endpoints[call->count++] =
			command->version == PACER_ABI_VERSION && command->op == PACER_OP_BIND
				? open_port(link, command)
				: NULL;
	}
	return true;
}

static bool is_dedicated(const struct hd_core *core)
{
	return (core->flags & PACER_HOST_PINNED) && hd_is_dedicated(core->cpu, core->thread);
}

static bool serve_commands(struct link *link)
{
	struct hd_call *call = &link->call;
	bool open = read_commands(link), heard = true;

	if (call->count)
		call_core(link, HD_COMMANDS);
	for (unsigned int i = 0; i < call->count; i++) {
		struct pacer_command *command = &call->commands[i];

		hd_endpoint_close(call->endpoints[i]);
		if (command->op == PACER_OP_HOST && !command->result && is_dedicated(link->core))
			command->host.flags |= PACER_HOST_DEDICATED;
		heard = heard &&
			send(link->fd, command, sizeof(*command), MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
	}
	explicit_bzero(call->commands, sizeof(call->commands));
	return open && heard;
}

static void shield_ports(struct link *link)
{
	uint64_t budget = hd_receive_budget(&link->tenant.limits);
	uint64_t bearable =
		hd_min(budget / 8 * NS_PER_S / links.options->timing.epoch_ns, JUNK_RATE_MAX);

	for (int i = 0; i < PACER_ENDPOINTS_MAX; i++) {
		struct hd_endpoint *endpoint = link->tenant.endpoints[i];

		if (endpoint)
			hd_shield_tick(&endpoint->shield, endpoint->socket.fd, bearable);
	}
}

/* The tenant sees the end of file only when all that it held is free again. */
static void end_link(struct link *link)
{
	pthread_mutex_lock(&links.lock);
	links.all[link->slot] = NULL;
	pthread_mutex_unlock(&links.lock);
	/* This can block, on files that the tenant sent, so the link still counts. */
	close(link->fd);
	free(link);
	__atomic_fetch_sub(&links.count, 1, __ATOMIC_RELEASE);
	eventfd_write(links.ended, 1);
}

static void *serve(void *argument)
{
	struct link *link = argument;

	if (attach_tenant(link)) {
		while (serve_commands(link))
			shield_ports(link);
		call_core(link, HD_LEAVE);
		set_attached(link, false);
		hd_tenant_free(&link->tenant);
		release(link);
	}
	end_link(link);
	return NULL;
}

int hd_links_init(const struct hd_options *options, struct hd_core *cores)
{
	links.options = options;
	links.cores = cores;
	links.left = options->total;
	for (unsigned int i = 0; i < options->core_count; i++)
		links.cells_left[i] = options->total.cells_per_epoch;
	links.ended = eventfd(0, EFD_CLOEXEC);
	return links.ended;
}

unsigned int hd_links_count(void)
{
	return __atomic_load_n(&links.count, __ATOMIC_ACQUIRE);
}

void hd_link_start(int fd)
{
	struct link *link = calloc(1, sizeof(*link));
	pthread_t thread;

	if (!link) {
		close(fd);
		return;
	}
	link->fd = fd;
	__atomic_fetch_add(&links.count, 1, __ATOMIC_RELAXED);
	pthread_mutex_lock(&links.lock);
	while (links.all[link->slot])
		link->slot++;
	links.all[link->slot] = link;
	pthread_mutex_unlock(&links.lock);
	if (pthread_create(&thread, NULL, serve, link))
		end_link(link);
	else
		pthread_detach(thread);
}

void hd_links_stop(void)
{
	pthread_mutex_lock(&links.lock);
	for (unsigned int i = 0; i < HD_LINKS_MAX; i++)
		if (links.all[i])
			shutdown(links.all[i]->fd, SHUT_RD);
	pthread_mutex_unlock(&links.lock);
}

static void report(struct link *link, uint64_t now)
{
	const struct hd_batch *batch = &link->tenant.batch;
	uint64_t errors = hd_peek(batch->send_errors);
	int error = hd_peek(batch->last_errno);

	if (hd_peek(batch->gso_failed) && !link->told_gso) {
		link->told_gso = true;
		hd_log("tenant %u: UDP GSO failed with EIO, so packets are now sent one by one, "
		       "which is slower; turn on the device's checksum offload (ethtool -K DEV tx on)",
		       link->slot + 1);
	}
	if (errors == link->told_errors || (link->told_ns && now < link->told_ns + REPEAT_NS))
		return;
	hd_log("tenant %u: %lu packets could not be sent: %s%s", link->slot + 1,
	       errors - link->told_errors, strerror(error),
	       error == EMSGSIZE ? "; the cell is too large for the interface's MTU" : "");
	link->told_errors = errors;
	link->told_ns = now;
}

void hd_links_report(void)
{
	uint64_t now = hd_now();

	pthread_mutex_lock(&links.lock);
	for (unsigned int i = 0; i < HD_LINKS_MAX; i++)
		if (links.all[i] && links.all[i]->attached)
			report(links.all[i], now);
	pthread_mutex_unlock(&links.lock);
}
