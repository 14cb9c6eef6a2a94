/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The TCP side: listeners for local clients, and connections to backends. */
#include "gpaced.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define ACCEPTS_AT_ONCE 32

struct stream {
	struct watch watch;
	struct gp_flow *flow;
	struct gp_connection connection;
};

struct listener {
	struct watch watch;
	struct listener *next;
	struct pacer_listen settings;
};

static struct listener *listeners;

static int set_option(int fd, int level, int name)
{
	return setsockopt(fd, level, name, &(int){ 1 }, sizeof(int));
}

static int reset_on_close(int fd, bool reset)
{
	struct linger linger = { .l_onoff = reset };

	return setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

/* Until a flow ends well, closing its socket resets it, even if the kernel does so for us. */
static int new_socket(const union gp_sockaddr *name)
{
	int fd = socket(name->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if (reset_on_close(fd, true) || set_option(fd, IPPROTO_TCP, TCP_NODELAY)) {
		close(fd);
		return -ENOPROTOOPT;
	}
	return fd;
}

/* Unlike getpeername(), SO_PEERNAME also answers while a socket is connecting. */
static int address_of(int fd, bool peer, struct pacer_address *address)
{
	union gp_sockaddr name = { 0 };
	socklen_t length = sizeof(name);

	if (getsockname(fd, &name.any, &length) ||
	    (peer && getsockopt(fd, SOL_SOCKET, SO_PEERNAME, &name, &length)))
		return -errno;
	gp_from_sockaddr(&name, address);
	return 0;
}

static void stream_ready(struct watch *watch, uint32_t events)
{
	struct stream *stream = container_of(watch, struct stream, watch);
	struct gp_connection *connection = &stream->connection;

	/* The first event ends the connect, and an empty buffer takes a header whole. */
	if (connection->header_length && !(events & EPOLLERR)) {
		if (send(watch->fd, connection->header, connection->header_length, MSG_NOSIGNAL) !=
		    connection->header_length)
			events |= EPOLLERR;
		connection->header_length = 0;
	}
	gp_ready(tenant->core, stream->flow,
		 (events & (EPOLLIN | EPOLLHUP) ? GP_READABLE : 0) |
			 (events & EPOLLOUT ? GP_WRITABLE : 0) |
			 (events & EPOLLERR ? GP_BROKEN : 0));
}

/* Closes `fd` if it fails. */
static struct stream *stream_new(int fd)
{
	struct stream *stream = calloc(1, sizeof(*stream));

	if (stream) {
		stream->watch = (struct watch){ .fd = fd, .ready = stream_ready };
		if (!loop_add(&stream->watch, EPOLLIN | EPOLLOUT | EPOLLET))
			return stream;
	}
	free(stream);
	close(fd);
	return NULL;
}

static void stream_free(struct stream *stream)
{
	if (stream->connection.flow)
		indicators_drop(stream->connection.theirs.port);
	gp_connection_remove(tenant, &stream->connection);
	loop_close(&stream->watch);
	free(stream);
}

static int fd_of(const struct gp_flow *flow)
{
	return ((const struct stream *)flow->socket)->watch.fd;
}

static long outcome(ssize_t result)
{
	if (result >= 0)
		return result;
	return errno == EAGAIN ? GP_AGAIN : GP_FAILED;
}

static long stream_read(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)spans, .msg_iovlen = count };

	return outcome(recvmsg(fd_of(flow), &message, 0));
}

static long stream_write(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)spans, .msg_iovlen = count };

	return outcome(sendmsg(fd_of(flow), &message, MSG_NOSIGNAL));
}

static int begin_connect(const struct pacer_backend *backend)
{
	union gp_sockaddr name, source;
	int length = gp_to_sockaddr(&backend->address, &name), fd = new_socket(&name);

	if (fd < 0)
		return fd;
	/* With the port left to connect(), one source is not limited to one range of ports. */
	if ((gp_is_set(&backend->source) &&
	     (set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT) ||
	      bind(fd, &source.any, gp_to_sockaddr(&backend->source, &source)))) ||
	    (connect(fd, &name.any, length) && errno != EINPROGRESS)) {
		close(fd);
		return -1;
	}
	return fd;
}

static bool stream_connect(void *host, struct gp_flow *flow)
{
	const struct pacer_backend *backend = gp_backend_of(tenant, flow);
	int fd = backend ? begin_connect(backend) : -1;
	struct stream *stream = fd < 0 ? NULL : stream_new(fd);
	struct pacer_address ours, theirs = { 0 };

	flow->barred = !backend;
	if (!stream)
		return false;
	if (address_of(fd, false, &ours) || address_of(fd, true, &theirs) ||
	    indicators_hold(theirs.port)) {
		stream_free(stream);
		return false;
	}
	gp_connection_add(tenant, &stream->connection, flow, &ours, &theirs);
	stream->flow = flow;
	flow->socket = stream;
	return true;
}

static void stream_shutdown(void *host, struct gp_flow *flow)
{
	shutdown(fd_of(flow), SHUT_WR);
}

static void stream_close(void *host, struct gp_flow *flow, bool reset)
{
	if (!reset)
		reset_on_close(fd_of(flow), false);
	stream_free(flow->socket);
}

const struct gp_ops socket_ops = {
	.read = stream_read,
	.write = stream_write,
	.connect = stream_connect,
	.shutdown = stream_shutdown,
	.close = stream_close,
	.log = log_event,
};

uint64_t sockets_unread(const struct gp_flow *flow, int application)
{
	int unsent = 0, queued = 0;

	ioctl(fd_of(flow), SIOCOUTQNSD, &unsent);
	ioctl(application, SIOCINQ, &queued);
	return (uint64_t)unsent + queued;
}

/* A connection inherits its listener's options, so it is reset if it is turned away. */
static void listener_ready(struct watch *watch, uint32_t events)
{
	const struct pacer_listen *settings =
		&container_of(watch, struct listener, watch)->settings;
	int i;

	for (i = 0; i < ACCEPTS_AT_ONCE; i++) {
		int fd = loop_accept(watch, true);
		struct stream *stream = fd < 0 ? NULL : stream_new(fd);

		if (fd == -EAGAIN)
			return;
		if (!stream) {
			tenant->core->counters.connections_refused++;
			continue;
		}
		stream->flow = gp_accept(tenant->core, settings->tunnel, settings->service, stream);
		if (!stream->flow)
			stream_free(stream);
	}
}

static struct listener **place_of(const struct pacer_address *address)
{
	struct listener **place = &listeners;

	while (*place && !gp_same_address(&(*place)->settings.address, address))
		place = &(*place)->next;
	return place;
}

static int open_listener(struct listener *listener, struct pacer_address *address)
{
	union gp_sockaddr name;
	int length = gp_to_sockaddr(address, &name), fd = new_socket(&name), result;

	if (fd < 0)
		return fd;
	listener->watch = (struct watch){ .fd = fd, .ready = listener_ready };
	if (set_option(fd, SOL_SOCKET, SO_REUSEADDR) || bind(fd, &name.any, length) ||
	    listen(fd, SOMAXCONN))
		result = -errno;
	else
		result = address_of(fd, false, address);
	if (!result)
		result = loop_add(&listener->watch, EPOLLIN);
	if (result)
		close(fd);
	return result;
}

int sockets_listen(struct pacer_listen *listen)
{
	struct listener **place = place_of(&listen->address), *listener = *place;

	if (!listener) {
		int result;

		listener = calloc(1, sizeof(*listener));
		result = listener ? open_listener(listener, &listen->address) : -ENOMEM;
		if (result) {
			free(listener);
			return result;
		}
		*place = listener;
	}
	listener->settings = *listen;
	return 0;
}

int sockets_unlisten(const struct pacer_address *address)
{
	struct listener **place = place_of(address), *listener = *place;

	if (!listener)
		return -ENOENT;
	*place = listener->next;
	loop_close(&listener->watch);
	free(listener);
	return 0;
}
