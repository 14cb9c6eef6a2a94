/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The control socket. See pacer/guest.h. */
#include "gpaced.h"

#include <errno.h>
#include <fcntl.h>
#include <pacer/link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define CONTROLLERS_MAX 32

struct controller {
	struct watch watch;
	unsigned int ahead; /* its commands that are with HyPace */
	bool paused;	    /* its next command must wait for an answer */
	bool connected;
	bool owner; /* gpaced ends with this one */
};

static struct controller controllers[CONTROLLERS_MAX];
/* The commands that were passed on. HyPace answers them in order. */
static struct ticket {
	struct controller *controller;
	uint32_t op;
} tickets[PACER_LINK_COMMANDS_AHEAD];
static uint64_t tickets_given, tickets_answered;
static struct watch listener;
static const char *listener_path;

static void disconnect(struct controller *controller)
{
	loop_close(&controller->watch);
	controller->connected = false;
	if (controller->owner)
		loop_stop(0);
}

static void reply(struct controller *controller, struct pacer_command *command, int error)
{
	if (error) {
		command->result = PACER_HOST_ERROR;
		command->host_errno = -error;
	}
	if (command->op == PACER_OP_PEER)
		explicit_bzero(command->peer.key, sizeof(command->peer.key));
	command->version = PACER_ABI_VERSION;
	if (send(controller->watch.fd, command, sizeof(*command), MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
		disconnect(controller);
}

static int set_backend(const struct pacer_backend *settings, bool present)
{
	struct gp_backend *backend = NULL;

	if (present) {
		int result;

		backend = malloc(sizeof(*backend));
		result = backend ? indicators_hold(settings->address.port) : -ENOMEM;
		if (result) {
			free(backend);
			return result;
		}
	}
	backend = gp_backend_swap(tenant, settings, backend);
	if (!backend)
		return present ? 0 : -ENOENT;
	indicators_drop(backend->settings.address.port);
	free(backend);
	return 0;
}

static void get_status(struct pacer_guest_status *status)
{
	*status = (struct pacer_guest_status){ .flags = has_priority() ? PACER_GUEST_PRIORITY : 0 };
	if (!tenant)
		return;
	status->flags |= PACER_GUEST_LINKED;
	status->link = PACER_LINK_HYPACED;
	gp_tenant_status(tenant, status);
	log_status(status);
}

static int run(struct pacer_command *command, int fd)
{
	void *body = command->body;

	switch (command->op) {
	case PACER_OP_ATTACH:
		return link_attach(command, fd);
	case PACER_OP_LISTEN:
		return sockets_listen(body);
	case PACER_OP_UNLISTEN:
		return sockets_unlisten(&((struct pacer_listen *)body)->address);
	case PACER_OP_BACKEND:
	case PACER_OP_UNBACKEND:
		return set_backend(body, command->op == PACER_OP_BACKEND);
	case PACER_OP_LOG:
		log_end();
		return ((struct pacer_log *)body)->fd == -1 ? 0 : log_start(fd);
	case PACER_OP_MAILBOX:
		gp_tenant_find_mailbox(tenant, body);
		return mailbox_open(fd);
	case PACER_OP_ASSIGN:
		gp_tenant_assign(tenant, body);
		return 0;
	default:
		get_status(body);
		return 0;
	}
}

static void take(struct controller *controller, struct pacer_command *command, int fd)
{
	int error = 0;

	command->result = gp_check_command(tenant, command);
	command->host_errno = 0;
	if (command->result == PACER_OK) {
		error = command->op >= PACER_OP_GUEST ? run(command, fd) : link_send(command);
		if (!error && command->op < PACER_OP_GUEST) {
			tickets[tickets_given++ % PACER_LINK_COMMANDS_AHEAD] =
				(struct ticket){ controller, command->op };
			controller->ahead++;
			return;
		}
	}
	reply(controller, command, error);
}

static void set_paused(struct controller *controller, bool paused)
{
	if (controller->connected && controller->paused != paused)
		loop_change(&controller->watch, paused ? 0 : EPOLLIN);
	controller->paused = paused;
}

/* Answers keep their order, so only a command that HyPace will answer may follow one that it has.
 */
static bool must_wait(const struct controller *controller)
{
	struct pacer_command next = { 0 };

	if (tickets_given - tickets_answered == PACER_LINK_COMMANDS_AHEAD)
		return true;
	return controller->ahead &&
	       (recv(controller->watch.fd, &next, offsetof(struct pacer_command, body),
		     MSG_PEEK | MSG_DONTWAIT) <= 0 ||
		next.op >= PACER_OP_GUEST || gp_check_command(tenant, &next) != PACER_OK);
}

static void controller_ready(struct watch *watch, uint32_t events)
{
	struct controller *controller = container_of(watch, struct controller, watch);
	struct pacer_command command;
	struct message_fds fds = { 0 };
	ssize_t length = 0;

	/* While it is paused, only a hang-up is reported. */
	if (!controller->paused) {
		set_paused(controller, must_wait(controller));
		if (controller->paused)
			return;
		length = receive_with_fds(watch->fd, &command, sizeof(command), &fds);
	}
	if (length == sizeof(command))
		take(controller, &command, fds.count ? fds.fds[0] : -1);
	else if (length != -EAGAIN)
		disconnect(controller);
	explicit_bzero(&command, sizeof(command));
	while (fds.count)
		close(fds.fds[--fds.count]);
}

static void answer_oldest(struct pacer_command *answer, int error)
{
	struct controller *controller =
		tickets[tickets_answered++ % PACER_LINK_COMMANDS_AHEAD].controller;

	controller->ahead--;
	if (controller->connected)
		reply(controller, answer, error);
}

void control_answered(struct pacer_command *answer)
{
	unsigned int i;

	if (tickets_answered == tickets_given)
		return;
	gp_note_answer(tenant, answer);
	answer_oldest(answer, 0);
	for (i = 0; i < CONTROLLERS_MAX; i++)
		set_paused(&controllers[i], false);
}

static int connect_controller(int fd, bool owner)
{
	unsigned int i;

	for (i = 0; i < CONTROLLERS_MAX; i++) {
		struct controller *controller = &controllers[i];
		int result;

		if (controller->connected || controller->ahead)
			continue;
		*controller = (struct controller){ .watch = { .fd = fd, .ready = controller_ready },
						   .owner = owner };
		result = loop_add(&controller->watch, EPOLLIN);
		controller->connected = !result;
		return result;
	}
	return -EUSERS;
}

int control_adopt(int fd)
{
	socklen_t size = sizeof(int);
	int type;

	if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size))
		return -errno;
	return type == SOCK_SEQPACKET ? connect_controller(fd, true) : -EPROTOTYPE;
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	int fd = loop_accept(watch, true);

	if (fd >= 0 && connect_controller(fd, false))
		close(fd);
}

/* Only a socket that nobody listens on, as a killed gpaced leaves, is replaced. */
static void remove_if_stale(const struct sockaddr_un *name)
{
	int probe = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct stat status;

	if (probe < 0)
		return;
	if (!lstat(name->sun_path, &status) && S_ISSOCK(status.st_mode) &&
	    connect(probe, (const struct sockaddr *)name, sizeof(*name)) && errno == ECONNREFUSED)
		unlink(name->sun_path);
	close(probe);
}

int control_listen(const char *path)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	size_t length = strlen(path);

	if (!length || length >= sizeof(name.sun_path))
		return length ? -ENAMETOOLONG : -ENOENT;
	memcpy(name.sun_path, path, length);
	remove_if_stale(&name);
	listener.ready = listener_ready;
	listener.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	umask(0177);
	if (listener.fd < 0 || bind(listener.fd, (struct sockaddr *)&name, sizeof(name)))
		return -errno;
	listener_path = path;
	return listen(listener.fd, CONTROLLERS_MAX) ? -errno : loop_add(&listener, EPOLLIN);
}

void control_end(void)
{
	while (tickets_answered != tickets_given) {
		struct pacer_command answer = {
			.op = tickets[tickets_answered % PACER_LINK_COMMANDS_AHEAD].op
		};

		answer_oldest(&answer, -EPIPE);
	}
	if (listener_path)
		unlink(listener_path);
}
