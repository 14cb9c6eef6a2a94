/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Scripted applications, and the sockets through which GPace sees them. */
#include "base.h"
#include "internal.h"

/* Every byte depends on its stream and offset, so a misplaced one is noticed. */
static uint8_t content(const struct sim *sim, const struct sim_app *app, enum sim_side writer,
		       uint64_t offset)
{
	uint64_t stream = sim->config.seed * 512 + 2 * app->connection->service + writer;

	return (offset + stream * 0x1234567) * (offset / 251 * 2 + 0x9e3779b97f4a7c15) >> 56;
}

static long socket_read(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	const struct sim_node *node = host;
	struct sim_app *app = flow->socket;
	uint64_t start = app->taken;

	for (; count--; spans++) {
		uint8_t *byte = spans->data;
		uint8_t *end = byte + hp_min(spans->length, app->written - app->taken);

		while (byte < end)
			*byte++ = content(node->sim, app, node->side, app->taken++);
	}
	if (app->taken > start)
		return app->taken - start;
	if (app->reset)
		return GP_FAILED;
	return app->shut ? 0 : GP_AGAIN;
}

static long socket_write(void *host, struct gp_flow *flow, const struct gp_span *spans, int count)
{
	const struct sim_node *node = host;
	struct sim_app *app = flow->socket;
	uint64_t start = app->delivered, full = app->read + node->sim->config.socket_buffer;

	if (app->closed)
		return GP_FAILED;
	for (; count--; spans++) {
		const uint8_t *byte = spans->data;
		const uint8_t *end = byte + hp_min(spans->length, full - app->delivered);

		while (byte < end)
			app->corrupt |=
				*byte++ != content(node->sim, app, !node->side, app->delivered++);
	}
	if (app->delivered == start)
		return GP_AGAIN;
	app->delivered_at = node->sim->now;
	return app->delivered - start;
}

static bool socket_connect(void *host, struct gp_flow *flow)
{
	const struct sim *sim = ((struct sim_node *)host)->sim;
	size_t i;

	for (i = flow->service; i < sim->connection_count; i += PACER_SERVICES_MAX) {
		struct sim_connection *connection = sim->connections[i];
		struct sim_app *app = &connection->apps[SIM_SERVER];

		if (!connection->apps[SIM_CLIENT].started || app->started || app->finished ||
		    connection->tunnel != flow->tunnel)
			continue;
		app->finished = connection->refused;
		if (connection->refused)
			return false;
		app->flow = flow;
		app->wake = sim->now;
		flow->socket = app;
		return app->started = true;
	}
	return false;
}

static void socket_shutdown(void *host, struct gp_flow *flow)
{
	((struct sim_app *)flow->socket)->got_fin = true;
}

static void socket_close(void *host, struct gp_flow *flow, bool reset)
{
	struct sim_app *app = flow->socket;

	app->got_reset = reset;
	app->flow = NULL;
}

static void log_event(void *host, struct pacer_event *event)
{
	struct sim_node *node = host;

	event->time_ns = node->sim->now;
	node->events = sim_grow(node->events, node->event_count, sizeof(*event));
	node->events[node->event_count++] = *event;
}

const struct gp_ops sim_sockets = {
	.read = socket_read,
	.write = socket_write,
	.connect = socket_connect,
	.shutdown = socket_shutdown,
	.close = socket_close,
	.log = log_event,
};

static void notify(struct sim_node *node, struct sim_app *app, unsigned int events)
{
	if (app->flow)
		gp_ready(node->gpace, app->flow, events);
}

static bool read_to_goal(struct sim_node *node, struct sim_app *app)
{
	while (app->read < hp_min(app->goal, app->delivered)) {
		app->read = hp_min(app->goal, app->delivered);
		notify(node, app, GP_WRITABLE);
	}
	return app->read == app->goal || app->got_fin || app->got_reset;
}

/* Returns whether the step is over. */
static bool run_step(struct sim_node *node, struct sim_app *app, const struct sim_step *step)
{
	struct sim *sim = node->sim;
	bool first = !app->in_step;

	app->in_step = true;
	switch (step->op) {
	case SIM_WRITE:
		app->written += step->value;
		notify(node, app, GP_READABLE);
		break;
	case SIM_READ:
	case SIM_READ_ALL:
		if (first)
			app->goal = step->op == SIM_READ ? app->read + step->value : HP_NEVER;
		return read_to_goal(node, app);
	case SIM_WAIT:
	case SIM_UNTIL:
		if (first)
			app->wake = step->value + (step->op == SIM_WAIT ? sim->now : 0);
		return app->wake <= sim->now;
	case SIM_INDICATE:
		if (app->flow)
			gp_indicate(node->gpace, app->flow, step->value, step->value,
				    app->delivered - app->read);
		break;
	case SIM_SHUTDOWN:
	case SIM_CLOSE:
	case SIM_RESET:
		app->shut = true;
		app->closed = step->op != SIM_SHUTDOWN;
		/* As in TCP, closing with bytes unread is a reset. */
		app->reset = step->op == SIM_RESET || (app->closed && app->read < app->delivered);
		notify(node, app, GP_READABLE | (app->reset ? GP_BROKEN : 0));
		break;
	case SIM_CONNECT:
		sim->connections[step->value]->start = sim->now;
		break;
	case SIM_END:
		app->finished = true;
		return false;
	}
	return true;
}

static void start_client(struct sim *sim, struct sim_connection *connection)
{
	struct sim_app *app = &connection->apps[SIM_CLIENT];

	app->started = true;
	app->flow = gp_accept(sim->nodes[SIM_CLIENT].gpace, connection->tunnel, connection->service,
			      app);
	app->got_reset = !app->flow;
}

/* Returns whether it did anything. */
static bool run_app(struct sim_node *node, struct sim_app *app)
{
	bool ran = false;

	/* The socket has just connected. */
	if (app->flow && !app->in_step && !app->finished)
		notify(node, app, GP_WRITABLE);
	while (app->started && !app->finished && run_step(node, app, app->steps)) {
		app->steps++;
		app->in_step = false;
		ran = true;
	}
	return ran;
}

uint64_t sim_run_apps(struct sim *sim)
{
	uint64_t next;
	bool again;

	do {
		size_t i;

		next = HP_NEVER;
		again = false;
		for (i = 0; i < sim->connection_count; i++) {
			struct sim_connection *connection = sim->connections[i];
			int side;

			if (connection->start > sim->now) {
				next = hp_min(next, connection->start);
				continue;
			}
			if (!connection->apps[SIM_CLIENT].started)
				start_client(sim, connection);
			for (side = SIM_CLIENT; side <= SIM_SERVER; side++) {
				struct sim_app *app = &connection->apps[side];

				again |= run_app(&sim->nodes[side], app);
				if (app->wake > sim->now)
					next = hp_min(next, app->wake);
			}
		}
	} while (again);
	return next;
}
