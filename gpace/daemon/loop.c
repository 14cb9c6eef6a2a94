/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The event loop. */
#include "gpaced.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define BATCH 64
#define REST_MS 20

static int poller, spare, exit_status = -1;
static struct epoll_event batch[BATCH];
static int batch_next, batch_count;
static struct watch *resting;
static uint64_t rest_ends_ns;

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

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
	struct watch **place = &resting;
	int i;

	while (*place && *place != watch)
		place = &(*place)->next_resting;
	if (*place)
		*place = watch->next_resting;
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

void loop_rest(struct watch *listener)
{
	if (!resting)
		rest_ends_ns = now_ns() + REST_MS * 1000000ull;
	loop_remove(listener);
	listener->next_resting = resting;
	resting = listener;
}

/* Returns how long the loop may wait, in milliseconds. */
static int end_rests(void)
{
	while (resting && now_ns() >= rest_ends_ns && !loop_add(resting, EPOLLIN))
		resting = resting->next_resting;
	return resting ? REST_MS : -1;
}

int loop_run(void)
{
	while (exit_status < 0) {
		batch_count = epoll_wait(poller, batch, BATCH, end_rests());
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

/* With no descriptor to spare, a connection would hang in the queue. Returns whether one went. */
static bool turn_away(int listener)
{
	int fd;

	if (spare >= 0)
		close(spare);
	fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	if (fd >= 0)
		close(fd);
	take_spare();
	return fd >= 0;
}

int loop_accept(struct watch *listener, bool may_close)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno == EAGAIN || errno == ECONNABORTED)
		return -errno;
	if (errno == EMFILE && may_close && turn_away(listener->fd))
		return -EMFILE;
	/* The machine is short of files or memory, and the connection is still in the queue. */
	loop_rest(listener);
	return -EAGAIN;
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
