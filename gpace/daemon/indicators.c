/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Takes indicators from any local process, so nothing here is trusted. See pacer/indicator.h. */
#include "gpaced.h"
#include "discover.h"
#include "message.h"

#include <inttypes.h>
#include <pacer/indicator.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/un.h>
#include <unistd.h>

#define CALLS_AT_ONCE 16
/* Callers that have connected and not yet spoken. One more displaces the oldest. */
#define CALLERS_MAX 256

struct port {
	struct watch watch;
	struct port *next;
	uint16_t number;
	unsigned int holders;
};

static struct port *ports;
static struct watch callers[CALLERS_MAX];
static unsigned int next_caller;

static uint64_t namespace_of(int fd)
{
	uint64_t cookie = 0;
	socklen_t size = sizeof(cookie);

	getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size);
	return cookie;
}

/* Anyone can make a connection with a flow's addresses, in a network namespace of their own. */
static struct gp_flow *flow_of(int caller, int application)
{
	struct pacer_address local, remote;
	uint64_t ours = namespace_of(caller);

	if (gp_tcp_addresses(application, &local, &remote) || !ours ||
	    namespace_of(application) != ours)
		return NULL;
	return gp_connection_find(tenant, &remote, &local);
}

static int32_t indicate(struct gp_flow *flow, const struct gpace_indicator *indicator,
			int application)
{
	if (indicator->version != GPACE_INDICATOR_VERSION)
		return -EPROTONOSUPPORT;
	if (indicator->reserved)
		return -EINVAL;
	if (!flow)
		return -ENOTCONN;
	return gp_tenant_indicate(tenant, flow, indicator->class_id,
				  sockets_unread(flow, application));
}

/*
 * Returns false if the caller has not spoken yet. Otherwise `caller` is closed. A caller's own
 * socket may hold more descriptors, unread, so closing that can block too.
 */
static bool serve(int caller)
{
	struct gpace_indicator indicator;
	struct gp_flow *flow = NULL;
	struct message_fds fds;
	ssize_t length = receive_with_fds(caller, &indicator, sizeof(indicator), &fds);
	int32_t answer = -EINVAL;

	if (length == -EAGAIN)
		return false;
	if (length == sizeof(indicator) && fds.count == 1) {
		flow = flow_of(caller, fds.fds[0]);
		answer = indicate(flow, &indicator, fds.fds[0]);
	}
	/* Before the answer, so that the application's own close is the last, and is not late. */
	if (flow)
		close(fds.fds[--fds.count]);
	while (fds.count)
		close_later(fds.fds[--fds.count]);
	send(caller, &answer, sizeof(answer), MSG_NOSIGNAL);
	if (flow)
		close(caller);
	else
		close_later(caller);
	return true;
}

static void caller_ready(struct watch *watch, uint32_t events)
{
	loop_remove(watch);
	if (closer_is_behind() || !serve(watch->fd))
		close_later(watch->fd);
	watch->ready = NULL;
}

static void await_caller(int fd)
{
	struct watch *watch = &callers[next_caller++ % CALLERS_MAX];

	if (watch->ready)
		caller_ready(watch, 0);
	*watch = (struct watch){ .fd = fd, .ready = caller_ready };
	if (loop_add(watch, EPOLLIN))
		caller_ready(watch, 0);
}

static void port_ready(struct watch *watch, uint32_t events)
{
	int i, fd;

	for (i = 0; i < CALLS_AT_ONCE; i++) {
		if (closer_is_behind()) {
			loop_rest(watch);
			return;
		}
		fd = loop_accept(watch, false);
		if (fd < 0)
			return;
		if (!serve(fd))
			await_caller(fd);
	}
}

static int open_port(struct port *port)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd, length, result;
	uint64_t suffix;

	if (getrandom(&suffix, sizeof(suffix), 0) != sizeof(suffix))
		return -EIO;
	length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1,
			  PACER_INDICATOR_PREFIX "%016" PRIx64, port->number, suffix);
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return -errno;
	port->watch = (struct watch){ .fd = fd, .ready = port_ready };
	if (bind(fd, (struct sockaddr *)&name, sizeof(name.sun_family) + 1 + length) ||
	    listen(fd, SOMAXCONN))
		result = -errno;
	else
		result = loop_add(&port->watch, EPOLLIN);
	if (result)
		close(fd);
	return result;
}

static struct port **place_of(uint16_t number)
{
	struct port **place = &ports;

	while (*place && (*place)->number != number)
		place = &(*place)->next;
	return place;
}

/* So that a server's first indicator is not late, and one that can't work is not a surprise. */
static void prepare_once(void)
{
	static bool prepared;
	int result = prepared ? 0 : pacer_prepare_discovery();

	prepared = true;
	if (result)
		say("warning: indicators need the kernel's sock_diag, which failed: %s",
		    strerror(-result));
}

int indicators_hold(uint16_t number)
{
	struct port **place = place_of(number), *port = *place;

	if (!port) {
		int result;

		prepare_once();
		port = calloc(1, sizeof(*port));
		if (!port)
			return -ENOMEM;
		port->number = number;
		result = open_port(port);
		if (result) {
			free(port);
			return result;
		}
		*place = port;
	}
	port->holders++;
	return 0;
}

void indicators_drop(uint16_t number)
{
	struct port **place = place_of(number), *port = *place;

	if (!port || --port->holders)
		return;
	*place = port->next;
	loop_remove(&port->watch);
	close_later(port->watch.fd);
	free(port);
}
