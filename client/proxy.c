// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "proxy.h"

#include <stdlib.h>
#include <string.h>

#include "request.h"
#include "tenant.h"

#define CONNECTIONS_MAX 200 /* macOS gives a program 256 descriptors */
#define REQUEST_WITHIN_MS 10000
#define SHUT_WRITING 1

struct connection {
	struct end end;
	uv_os_sock_t socket;
	uv_poll_t poll;
	uv_timer_t timer;
	int awaited; /* libuv's events are levels, and GPace's edges, so each is asked for anew */
	bool answered;
	size_t written; /* of the answer */
	struct request request;
};

static const struct invitation *invitation;
static uv_os_sock_t listener;
static uv_poll_t listening;
static unsigned int connection_count;

static void polled(uv_poll_t *poll, int error, int events);
static void accept_one(uv_poll_t *poll, int error, int events);

static struct connection *of(struct end *end)
{
	return hp_container(end, struct connection, end);
}

static void await(struct connection *connection, int events)
{
	connection->awaited = events;
	uv_poll_start(&connection->poll, events, polled);
}

static void poll_closed(uv_handle_t *poll)
{
	struct connection *connection = poll->data;

	socket_close(connection->socket);
	free(connection->request.answer.bytes);
	free(connection);
	if (connection_count-- == CONNECTIONS_MAX)
		uv_poll_start(&listening, UV_READABLE, accept_one);
}

static void timer_closed(uv_handle_t *timer)
{
	uv_close((uv_handle_t *)&((struct connection *)timer->data)->poll, poll_closed);
}

static void close_connection(struct end *end, bool reset)
{
	struct connection *connection = of(end);

	socket_reset_on_close(connection->socket, reset);
	uv_poll_stop(&connection->poll);
	uv_close((uv_handle_t *)&connection->timer, timer_closed);
}

static void timed_out(uv_timer_t *timer)
{
	close_connection(timer->data, true);
}

/* Returns 0 once all of the answer so far has been written. */
static long write_answer(struct connection *connection)
{
	const struct text *answer = &connection->request.answer;

	while (connection->written < answer->length) {
		long written = socket_write(connection->socket, answer->bytes + connection->written,
					    answer->length - connection->written);

		if (written < 0)
			return written;
		connection->written += written;
	}
	return 0;
}

static void finish_answer(struct connection *connection)
{
	connection->answered = true;
	if (write_answer(connection) == GP_AGAIN)
		await(connection, UV_WRITABLE);
	else
		close_connection(&connection->end, false);
}

static void refused(struct end *end, const char *sentence)
{
	request_answer(&of(end)->request, sentence);
	uv_timer_start(&of(end)->timer, timed_out, REQUEST_WITHIN_MS, 0);
	finish_answer(of(end));
}

/* An empty buffer takes so short an answer whole. */
static void opened(struct end *end)
{
	struct connection *connection = of(end);

	request_answer(&connection->request, NULL);
	socket_reset_on_close(connection->socket, true);
	tenant_ready(end, write_answer(connection) ? GP_BROKEN : GP_READABLE | GP_WRITABLE);
}

static long awaiting(struct connection *connection, int event, long result)
{
	if (result == GP_AGAIN)
		await(connection, connection->awaited | event);
	return result;
}

static long read_connection(struct end *end, const struct gp_span *spans, int count)
{
	struct request *request = &of(end)->request;
	size_t early = hp_min(request->length - request->taken, spans->length);

	if (!early)
		return awaiting(of(end), UV_READABLE, socket_readv(of(end)->socket, spans, count));
	memcpy(spans->data, request->bytes + request->taken, early);
	request->taken += early;
	return early;
}

static long write_connection(struct end *end, const struct gp_span *spans, int count)
{
	return awaiting(of(end), UV_WRITABLE, socket_writev(of(end)->socket, spans, count));
}

static void shut_connection(struct end *end)
{
	shutdown(of(end)->socket, SHUT_WRITING);
}

static const struct end_ops ops = {
	opened, refused, read_connection, write_connection, shut_connection, close_connection,
};

static void read_request(struct connection *connection)
{
	struct request *request = &connection->request;
	long got = socket_read(connection->socket, request->bytes + request->length,
			       REQUEST_BYTES_MAX - request->length);
	enum verdict verdict = REQUEST_UNFINISHED;

	if (got > 0) {
		request->length += got;
		verdict = request_read(request, invitation);
	}
	if (verdict == REQUEST_ANSWERED) {
		finish_answer(connection);
	} else if (!got || got == GP_FAILED || write_answer(connection)) {
		close_connection(&connection->end, true);
	} else if (verdict == REQUEST_UNFINISHED) {
		await(connection, UV_READABLE);
	} else {
		uv_timer_stop(&connection->timer);
		connection->end.service = request->site->service;
		tenant_open(&connection->end);
	}
}

static void polled(uv_poll_t *poll, int error, int events)
{
	struct connection *connection = poll->data;

	await(connection, error ? 0 : connection->awaited & ~events);
	if (connection->end.flow)
		tenant_ready(&connection->end, (error ? GP_BROKEN : 0) |
						       (events & UV_READABLE ? GP_READABLE : 0) |
						       (events & UV_WRITABLE ? GP_WRITABLE : 0));
	else if (connection->answered)
		finish_answer(connection);
	else
		read_request(connection);
}

static void accept_one(uv_poll_t *poll, int error, int events)
{
	uv_os_sock_t socket = socket_accept(listener);
	struct connection *connection;

	if (socket == NO_SOCKET)
		return;
	connection = allocate(sizeof(*connection));
	if (uv_poll_init_socket(poll->loop, &connection->poll, socket)) {
		socket_close(socket);
		free(connection);
		return;
	}
	uv_timer_init(poll->loop, &connection->timer);
	connection->poll.data = connection->timer.data = connection;
	connection->socket = socket;
	connection->end.ops = &ops;
	uv_timer_start(&connection->timer, timed_out, REQUEST_WITHIN_MS, 0);
	await(connection, UV_READABLE);
	if (++connection_count == CONNECTIONS_MAX)
		uv_poll_stop(&listening);
}

void proxy_start(uv_os_sock_t socket, const struct invitation *given)
{
	invitation = given;
	listener = socket;
	uv_poll_init_socket(uv_default_loop(), &listening, listener);
	uv_poll_start(&listening, UV_READABLE, accept_one);
}
