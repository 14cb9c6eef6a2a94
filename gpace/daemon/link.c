/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The link to hypaced, and the region that is shared over it. See pacer/link.h. */
#include "gpaced.h"
#include "message.h"

#include <fcntl.h>
#include <pacer/link.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>

#define ATTACH_PATIENCE_MS 30000

static struct watch commands, bell;

static void lose(void)
{
	if (bell.fd < 0)
		return;
	say("hypaced has gone, so every flow is reset");
	loop_close(&bell);
	loop_stop(1);
}

static void bell_ready(struct watch *watch, uint32_t events)
{
	char rings[256];
	ssize_t length = recv(watch->fd, rings, sizeof(rings), MSG_DONTWAIT);

	mailbox_check();
	gp_service(tenant->core);
	if (!length || (length < 0 && errno != EAGAIN))
		lose();
}

static void commands_ready(struct watch *watch, uint32_t events)
{
	struct pacer_command answer;
	ssize_t length = recv(watch->fd, &answer, sizeof(answer), MSG_DONTWAIT | MSG_TRUNC);

	if (length == sizeof(answer))
		control_answered(&answer);
	else if (length >= 0 || errno != EAGAIN)
		lose();
}

int link_send(const struct pacer_command *command)
{
	return send(commands.fd, command, sizeof(*command), MSG_NOSIGNAL | MSG_DONTWAIT) < 0
		       ? -errno
		       : 0;
}

static int reach(const char *path, int given)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = *path ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)
		       : fcntl(given, F_DUPFD_CLOEXEC, 0);
	const struct timeval patience = { .tv_sec = ATTACH_PATIENCE_MS / 1000 };
	int error;

	if (fd < 0)
		return -errno;
	/* connect() waits for room in the listener's queue. */
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	memcpy(name.sun_path, path, PACER_PATH_BYTES);
	if (!*path || !connect(fd, (struct sockaddr *)&name, sizeof(name)))
		return fd;
	error = errno;
	close(fd);
	return -error;
}

/* Returns the region's descriptor. */
static int make_region(size_t size, void **region)
{
	int fd = memfd_create("pacer-region", MFD_CLOEXEC | MFD_ALLOW_SEALING), error;

	if (fd < 0)
		return -errno;
	if (!ftruncate(fd, size) &&
	    !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)) {
		*region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		if (*region != MAP_FAILED) {
			madvise(*region, size, MADV_DONTDUMP);
			return fd;
		}
	}
	error = errno;
	close(fd);
	return -error;
}

/* No flow is open yet, so this may wait. hypaced's verdict goes into the command. */
static int shake_hands(struct pacer_command *command, int region_fd)
{
	struct pacer_guest_attach *attach = (void *)command->body;
	struct pacer_attach message = {
		.version = PACER_LINK_VERSION,
		.core = attach->core,
		.limits = attach->limits,
	};
	struct pollfd answer = { .fd = commands.fd, .events = POLLIN };
	int result = gp_send_with_fd(commands.fd, &message, sizeof(message), region_fd);
	struct message_fds fds;

	if (result)
		return result;
	if (poll(&answer, 1, ATTACH_PATIENCE_MS) != 1)
		return -ETIMEDOUT;
	if (receive_with_fds(commands.fd, &message, sizeof(message), &fds) != sizeof(message))
		result = -EPIPE;
	else if (message.result == PACER_OK && fds.count != 1)
		result = -EPROTO;
	else if (message.result == PACER_OK)
		bell.fd = fds.fds[--fds.count];
	while (fds.count)
		close(fds.fds[--fds.count]);
	command->result = message.result;
	command->host_errno = message.host_errno;
	attach->memory_left = message.memory_left;
	attach->flows_left = message.flows_left;
	attach->cells_per_epoch_left = message.cells_per_epoch_left;
	attach->memory = message.memory;
	return result;
}

static int join(struct pacer_command *command, int region_fd, int given)
{
	const struct pacer_guest_attach *attach = (void *)command->body;
	int result;

	bell = (struct watch){ .fd = -1, .ready = bell_ready };
	commands = (struct watch){ .fd = reach(attach->path, given), .ready = commands_ready };
	if (commands.fd < 0)
		return commands.fd;
	result = shake_hands(command, region_fd);
	if (!result && command->result == PACER_OK) {
		result = loop_add(&commands, EPOLLIN);
		if (!result)
			result = loop_add(&bell, EPOLLIN);
		if (!result)
			return 0;
		loop_close(&bell);
	}
	loop_close(&commands);
	return result;
}

int link_attach(struct pacer_command *command, int fd)
{
	const struct pacer_guest_attach *attach = (void *)command->body;
	size_t size = pacer_region_size(&attach->limits);
	void *memory, *region = NULL;
	int region_fd, result;

	if (attach->link != PACER_LINK_HYPACED)
		return -EOPNOTSUPP;
	region_fd = make_region(size, &region);
	if (region_fd < 0)
		return region_fd;
	memory = calloc(1, gp_tenant_size(&attach->limits));
	result = memory ? join(command, region_fd, fd) : -ENOMEM;
	if (result || command->result != PACER_OK) {
		close(region_fd);
		munmap(region, size);
		free(memory);
		return result;
	}
	if (attach->limits.letters)
		mailbox_region = region_fd;
	else
		close(region_fd);
	tenant = gp_tenant_create(memory, region, &attach->limits, &socket_ops, NULL);
	return 0;
}

void link_end(void)
{
	if (!tenant)
		return;
	gp_destroy(tenant->core);
	loop_close(&commands);
}
