/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The event loop. */
#include "gpaced.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define BATCH 64

static int poller, spare, exit_status = -1;
static struct epoll_event batch[BATCH];
static int batch_next, batch_count;

static void take_spare(void)
{
	spare = fcntl(poller, F_DUPFD_CLOEXEC, 0);
}

int loop_start(void)
{
	poller = epoll_create1(EPOLL_CLOEXEC);
	if (poller < 0)
		return -errno;
	take_spare();
	return 0;
}

int loop_add(struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	return epoll_ctl(poller, EPOLL_CTL_ADD, watch->fd, &event) ? -errno : 0;
}

void loop_change(struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	epoll_ctl(poller, EPOLL_CTL_MOD, watch->fd, &event);
}

void loop_remove(struct watch *watch)
{
	int i;

	epoll_ctl(poller, EPOLL_CTL_DEL, watch->fd, NULL);
	for (i = batch_next; i < batch_count; i++) {
		if (batch[i].data.ptr == watch)
			batch[i].data.ptr = NULL;
	}
}

void loop_close(struct watch *watch)
{
	loop_remove(watch);
	close(watch->fd);
	watch->fd = -1;
}

void loop_stop(int status)
{
	if (exit_status < 0)
		exit_status = status;
}

int loop_run(void)
{
	while (exit_status < 0) {
		batch_count = epoll_wait(poller, batch, BATCH, -1);
		if (batch_count < 0 && errno != EINTR) {
			say("epoll_wait: %s", strerror(errno));
			return 1;
		}
		for (batch_next = 0; batch_next < batch_count;) {
			const struct epoll_event *event = &batch[batch_next++];
			struct watch *watch = event->data.ptr;

			if (watch)
				watch->ready(watch, event->events);
		}
	}
	return exit_status;
}

int loop_accept(int listener)
{
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno != EMFILE && errno != ENFILE)
		return -errno;
	/* Left in the queue, the connection would hang, and wake the loop for ever. */
	close(spare);
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd >= 0)
		close(fd);
	take_spare();
	return fd >= 0 ? -EMFILE : -EAGAIN;
}

ssize_t receive_with_fds(int socket, void *message, size_t size, struct message_fds *fds)
{
	union {
		struct cmsghdr header;
		char room[CMSG_SPACE(sizeof(fds->fds))];
	} control;
	struct iovec data = { message, size };
	struct msghdr header = {
		.msg_iov = &data,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = CMSG_LEN(sizeof(fds->fds)),
	};
	ssize_t length = recvmsg(socket, &header, MSG_DONTWAIT | MSG_TRUNC | MSG_CMSG_CLOEXEC);

	fds->count = 0;
	if (length < 0)
		return -errno;
	if (CMSG_FIRSTHDR(&header) && control.header.cmsg_type == SCM_RIGHTS) {
		fds->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(fds->fds, CMSG_DATA(&control.header), fds->count * sizeof(int));
	}
	return length;
}
