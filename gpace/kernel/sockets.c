// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The TCP side: listeners for local clients, and connections to backends. */
#include <linux/slab.h>
#include <net/sock.h>
#include <net/tcp.h>

#include "host.h"

/* For getname(): the peer, even of a socket that is still connecting, as SO_PEERNAME asks. */
#define ANY_PEER 2
#define REST_MS 20

/* These take a struct sockaddr before Linux 6.19, and a struct sockaddr_unsized since. */
#define bind_to(socket, name, length) kernel_bind(socket, (void *)(name), length)
#define connect_to(socket, name, length) kernel_connect(socket, (void *)(name), length, O_NONBLOCK)

struct stream {
	struct gpace_watch watch;
	struct gp_flow *flow;
	struct gp_connection connection;
};

struct listener {
	struct gpace_watch watch;
	struct list_head node;
	struct pacer_listen settings;
	struct delayed_work rest;
};

static_assert(sizeof(struct gp_span) == sizeof(struct kvec));

static int new_socket(struct gpace_tenant *tenant, const union gp_sockaddr *name,
		      struct socket **socket)
{
	/* A kernel socket would not hold its namespace, which a closing one may outlive. */
	int error = __sock_create(tenant->net, name->any.sa_family, SOCK_STREAM, IPPROTO_TCP,
				  socket, false);

	if (!error)
		tcp_sock_set_nodelay((*socket)->sk);
	return error;
}

static void release(struct socket *socket, bool reset)
{
	if (reset)
		sock_no_linger(socket->sk);
	sock_release(socket);
}

static bool name_of(struct socket *socket, int which, struct pacer_address *address)
{
	union gp_sockaddr name;

	return socket->ops->getname(socket, &name.any, which) > 0 &&
	       gp_from_sockaddr(&name, address);
}

bool gpace_address_of(struct socket *socket, bool peer, struct pacer_address *address)
{
	const struct sock *sk = socket->sk;

	return sk && (sk->sk_family == AF_INET || sk->sk_family == AF_INET6) && sk_is_tcp(sk) &&
	       name_of(socket, peer, address);
}

static long transfer(struct socket *socket, bool sending, const struct gp_span *spans, int count)
{
	struct msghdr message = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	struct kvec *vectors = (struct kvec *)spans;
	size_t length = 0;
	int result, i;

	for (i = 0; i < count; i++)
		length += spans[i].length;
	if (sending)
		result = kernel_sendmsg(socket, &message, vectors, count, length);
	else
		result = kernel_recvmsg(socket, &message, vectors, count, length, MSG_DONTWAIT);
	if (result >= 0)
		return result;
	return result == -EAGAIN ? GP_AGAIN : GP_FAILED;
}

static void stream_ready(struct gpace_watch *watch, __poll_t events)
{
	struct stream *stream = container_of(watch, struct stream, watch);
	struct gp_span header = { stream->connection.header, stream->connection.header_length };

	/* An empty buffer takes a header whole. */
	if (header.length && events & EPOLLOUT && !(events & EPOLLERR)) {
		if (transfer(watch->socket, true, &header, 1) != header.length)
			events |= EPOLLERR;
		stream->connection.header_length = 0;
	}
	gp_ready(watch->tenant->state->core, stream->flow,
		 (events & (EPOLLIN | EPOLLHUP) ? GP_READABLE : 0) |
			 (events & EPOLLOUT ? GP_WRITABLE : 0) |
			 (events & EPOLLERR ? GP_BROKEN : 0));
}

/* Resets `socket` if it fails. */
static struct stream *stream_new(struct gpace_tenant *tenant, struct socket *socket)
{
	struct stream *stream = kzalloc(sizeof(*stream), GFP_KERNEL);

	if (!stream) {
		release(socket, true);
		return NULL;
	}
	stream->watch.socket = socket;
	stream->watch.tenant = tenant;
	stream->watch.ready = stream_ready;
	gpace_watch_start(&stream->watch);
	return stream;
}

static void stream_free(struct stream *stream, bool reset)
{
	gp_connection_remove(stream->watch.tenant->state, &stream->connection);
	gpace_watch_end(&stream->watch);
	release(stream->watch.socket, reset);
	kfree(stream);
}

static struct socket *socket_of(const struct gp_flow *flow)
{
	return ((const struct stream *)flow->socket)->watch.socket;
}

static long stream_read(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	return transfer(socket_of(flow), false, spans, count);
}

static long stream_write(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	return transfer(socket_of(flow), true, spans, count);
}

/* With the port left to connect(), one source is not limited to one range of ports. */
static int bind_source(struct socket *socket, const struct pacer_address *source)
{
	union gp_sockaddr name;
	int length = gp_to_sockaddr(source, &name), on = 1;

	return socket->ops->setsockopt(socket, SOL_IP, IP_BIND_ADDRESS_NO_PORT, KERNEL_SOCKPTR(&on),
				       sizeof(on))
		       ?: bind_to(socket, &name, length);
}

static struct socket *begin_connect(struct gpace_tenant *tenant,
				    const struct pacer_backend *backend)
{
	union gp_sockaddr name;
	int length = gp_to_sockaddr(&backend->address, &name), error;
	struct socket *socket;

	if (new_socket(tenant, &name, &socket))
		return NULL;
	error = gp_is_set(&backend->source) ? bind_source(socket, &backend->source) : 0;
	if (!error)
		error = connect_to(socket, &name, length);
	if (!error || error == -EINPROGRESS)
		return socket;
	release(socket, true);
	return NULL;
}

/* The backend may accept at once, but its indicator waits for the lock that this runs under. */
static bool stream_connect(void *host, struct gp_flow *flow)
{
	struct gpace_tenant *tenant = host;
	const struct pacer_backend *backend = gp_backend_of(tenant->state, flow);
	struct socket *socket = backend ? begin_connect(tenant, backend) : NULL;
	struct stream *stream = socket ? stream_new(tenant, socket) : NULL;
	struct pacer_address ours, theirs;

	flow->barred = !backend;
	if (!stream)
		return false;
	if (!name_of(socket, 0, &ours) || !name_of(socket, ANY_PEER, &theirs)) {
		stream_free(stream, true);
		return false;
	}
	gp_connection_add(tenant->state, &stream->connection, flow, &ours, &theirs);
	stream->flow = flow;
	flow->socket = stream;
	return true;
}

static void stream_shutdown(void *host, struct gp_flow *flow)
{
	kernel_sock_shutdown(socket_of(flow), SHUT_WR);
}

static void stream_close(void *host, struct gp_flow *flow, bool reset)
{
	stream_free(flow->socket, reset);
}

const struct gp_ops gpace_socket_ops = {
	.read = stream_read,
	.write = stream_write,
	.connect = stream_connect,
	.shutdown = stream_shutdown,
	.close = stream_close,
	.log = gpace_log_event,
};

/*
 * The two ends count in one sequence space. The application's lock is not taken, since it can hold
 * that for as long as it likes, in a page fault.
 */
u64 gpace_unread(const struct gp_flow *flow, struct socket *application)
{
	u32 read = READ_ONCE(tcp_sk(application->sk)->copied_seq);
	u32 unread = READ_ONCE(tcp_sk(socket_of(flow)->sk)->write_seq) - read;

	return unread && flow->shut ? unread - 1 : unread;
}

static void end_rest(struct work_struct *work)
{
	gpace_watch_again(&container_of(to_delayed_work(work), struct listener, rest)->watch);
}

static void listener_ready(struct gpace_watch *watch, __poll_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);
	const struct pacer_listen *settings = &listener->settings;
	struct gp_core *gp = watch->tenant->state->core;
	struct socket *socket;
	struct stream *stream;

	if (!(events & EPOLLIN))
		return;
	/* For want of memory the connection stays queued, and to try again now would spin. */
	if (kernel_accept(watch->socket, &socket, O_NONBLOCK)) {
		schedule_delayed_work(&listener->rest, msecs_to_jiffies(REST_MS));
		return;
	}
	/* One at a time, so that a flood of connections takes turns with the open flows. */
	gpace_watch_again(watch);
	stream = stream_new(watch->tenant, socket);
	if (!stream) {
		gp->counters.connections_refused++;
		return;
	}
	stream->flow = gp_accept(gp, settings->tunnel, settings->service, stream);
	if (!stream->flow)
		stream_free(stream, true);
}

static struct listener *listener_at(struct gpace_tenant *tenant,
				    const struct pacer_address *address)
{
	struct listener *listener;

	list_for_each_entry(listener, &tenant->listeners, node) {
		if (gp_same_address(&listener->settings.address, address))
			return listener;
	}
	return NULL;
}

static int open_listener(struct gpace_watch *watch, struct pacer_address *address)
{
	union gp_sockaddr name;
	int length = gp_to_sockaddr(address, &name);
	int error = new_socket(watch->tenant, &name, &watch->socket);

	if (error)
		return error;
	sock_set_reuseaddr(watch->socket->sk);
	error = bind_to(watch->socket, &name, length);
	if (!error)
		error = kernel_listen(watch->socket, SOMAXCONN);
	if (error) {
		sock_release(watch->socket);
		return error;
	}
	name_of(watch->socket, 0, address);
	gpace_watch_start(watch);
	return 0;
}

int gpace_listen(struct gpace_tenant *tenant, struct pacer_listen *listen)
{
	struct listener *listener = listener_at(tenant, &listen->address);

	if (!listener) {
		int error;

		listener = kzalloc(sizeof(*listener), GFP_KERNEL);
		if (!listener)
			return -ENOMEM;
		listener->watch.tenant = tenant;
		listener->watch.ready = listener_ready;
		INIT_DELAYED_WORK(&listener->rest, end_rest);
		error = open_listener(&listener->watch, &listen->address);
		if (error) {
			kfree(listener);
			return error;
		}
		list_add(&listener->node, &tenant->listeners);
	}
	listener->settings = *listen;
	return 0;
}

static void listener_free(struct listener *listener)
{
	list_del(&listener->node);
	cancel_delayed_work_sync(&listener->rest);
	gpace_watch_end(&listener->watch);
	sock_release(listener->watch.socket);
	kfree(listener);
}

int gpace_unlisten(struct gpace_tenant *tenant, const struct pacer_address *address)
{
	struct listener *listener = listener_at(tenant, address);

	if (!listener)
		return -ENOENT;
	listener_free(listener);
	return 0;
}

void gpace_unlisten_all(struct gpace_tenant *tenant)
{
	struct listener *listener, *next;

	list_for_each_entry_safe(listener, next, &tenant->listeners, node)
		listener_free(listener);
}
