/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * No descriptor outlives a call. Servers fork, change user and close what they don't know, and
 * either GPace may be restarted under them.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "pacer.h"
#include "discover.h"
#include "message.h"

#include <fcntl.h>
#include <pacer/indicator.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#define PATIENCE_MS 100

/* These return what the ioctl does, or minus its errno. */
static int ask_module(const struct gpace_indicator *indicator)
{
	int device = open(GPACE_DEVICE, O_RDONLY | O_CLOEXEC), result;

	if (device < 0)
		return errno == ENOENT || errno == ENODEV || errno == ENXIO ? -ENOTCONN : -errno;
	/* The number was free, so the caller's descriptor is not open. */
	if (device == indicator->fd)
		result = -EBADF;
	else if ((result = ioctl(device, GPACE_IOC_INDICATE, indicator)) < 0)
		result = -errno;
	close(device);
	return result;
}

/* Returns the descriptor on which the answer will come. */
static int tell(const struct pacer_daemons *daemons, unsigned int index,
		const struct gpace_indicator *indicator)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), result;
	socklen_t size = sizeof(struct ucred);
	struct ucred peer;

	if (fd < 0)
		return -errno;
	/* The name may have changed hands since it was listed, so its owner is checked again. */
	if (connect(fd, (const struct sockaddr *)&daemons->listeners[index].name,
		    daemons->listeners[index].length))
		result = errno == EAGAIN ? -ETIMEDOUT : -ENOTCONN;
	else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ||
		 peer.uid != daemons->owner)
		result = -ENOTCONN;
	else
		result = gp_send_with_fd(fd, indicator, sizeof(*indicator), indicator->fd);
	if (!result)
		return fd;
	close(fd);
	return result;
}

static int64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Waits for the first that knows the socket. A descriptor that has answered is closed. */
static int first_answer(struct pollfd *calls, unsigned int count)
{
	int64_t deadline = now_ms() + PATIENCE_MS, left;
	unsigned int waiting = count, i;

	while (waiting) {
		left = deadline - now_ms();
		if (!poll(calls, count, left > 0 ? left : 0) || left < -PATIENCE_MS)
			return -ETIMEDOUT;
		for (i = 0; i < count; i++) {
			int32_t answer = -ENOTCONN;

			if (calls[i].fd < 0 || !calls[i].revents)
				continue;
			if (recv(calls[i].fd, &answer, sizeof(answer), 0) > 0 &&
			    answer != -ENOTCONN)
				return answer;
			close(calls[i].fd);
			calls[i].fd = -1;
			waiting--;
		}
	}
	return -ENOTCONN;
}

/* One user may run several on one backend. They are asked together, in case one has stalled. */
static int ask_daemons(const struct gpace_indicator *indicator)
{
	struct pollfd calls[PACER_DAEMONS_MAX];
	struct pacer_daemons daemons;
	int result = pacer_discover(indicator->fd, &daemons), failure = -ENOTCONN;
	unsigned int count = 0, i;

	if (result)
		return result;
	for (i = 0; i < daemons.count; i++) {
		int fd = tell(&daemons, i, indicator);

		if (fd >= 0)
			calls[count++] = (struct pollfd){ .fd = fd, .events = POLLIN };
		else if (fd != -ENOTCONN)
			failure = fd;
	}
	result = first_answer(calls, count);
	for (i = 0; i < count; i++) {
		if (calls[i].fd >= 0)
			close(calls[i].fd);
	}
	return result == -ENOTCONN ? failure : result;
}

int pacer_indicate(int socket, uint32_t class_id)
{
	struct gpace_indicator indicator = { .fd = socket, .class_id = class_id };
	int saved = errno, result = ask_module(&indicator);

	/* A module that is out of reach is an error only if no gpaced has the socket. */
	if (result == -ENOTCONN || result == -EACCES || result == -EPERM) {
		int answer = ask_daemons(&indicator);

		if (answer != -ENOTCONN)
			result = answer;
	}
	errno = saved;
	switch (result) {
	case 0:
		return PACER_INDICATED;
	case GPACE_UNDER_COVER:
		return PACER_UNDER_COVER;
	case -ENOTCONN:
		return PACER_NO_TUNNEL;
	case -EALREADY:
		return PACER_IGNORED;
	default:
		errno = result < 0 ? -result : EPROTO;
		return -1;
	}
}
