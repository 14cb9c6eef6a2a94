// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The link to a hypaced on the same kernel. See pacer/link.h, and GPACE_IOC_REGION. */
#include <linux/completion.h>
#include <linux/file.h>
#include <linux/slab.h>
#include <linux/wait.h>

#include "host.h"

#define ANSWER_WITHIN (60 * HZ)

struct hypaced {
	struct gpace_link *link;
	struct file *region;
	struct socket *commands, *bell;
	wait_queue_entry_t listening;
};

static int receive(struct socket *socket, void *buffer, size_t size, int flags)
{
	struct kvec vector = { buffer, size };
	struct msghdr message = {};

	return kernel_recvmsg(socket, &message, &vector, 1, size, MSG_DONTWAIT | flags);
}

/* A socket wakes only sleepers that any signal could wake, so this passes its wake-ups on. */
static int answer_came(wait_queue_entry_t *wait, unsigned int mode, int flags, void *key)
{
	complete(wait->private);
	return 0;
}

/* Only a fatal signal ends the wait, since an answer left unread would be taken for the next. */
static int await_answer(struct socket *socket, struct pacer_command *answer)
{
	DECLARE_COMPLETION_ONSTACK(woken);
	wait_queue_entry_t wait = { .func = answer_came, .private = &woken };
	long left = ANSWER_WITHIN;
	int length;

	add_wait_queue(&socket->wq.wait, &wait);
	while ((length = receive(socket, answer, sizeof(*answer), MSG_TRUNC)) == -EAGAIN &&
	       left > 0)
		left = wait_for_completion_killable_timeout(&woken, left);
	remove_wait_queue(&socket->wq.wait, &wait);
	return length == sizeof(*answer) ? 0 : -EPIPE;
}

static int hypaced_command(struct gpace_link *link, struct pacer_command *command)
{
	struct msghdr message = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	struct kvec vector = { command, sizeof(*command) };
	struct hypaced *hypaced = link->state;
	int sent = kernel_sendmsg(hypaced->commands, &message, &vector, 1, sizeof(*command));

	return sent < 0 ? sent : await_answer(hypaced->commands, command);
}

static int bell_rang(wait_queue_entry_t *wait, unsigned int mode, int flags, void *key)
{
	gpace_link_wake(container_of(wait, struct hypaced, listening)->link);
	return 0;
}

static void hypaced_acknowledge(struct gpace_link *link)
{
	struct hypaced *hypaced = link->state;
	char rings[128];
	int length = receive(hypaced->bell, rings, sizeof(rings), 0);

	if (length > 0 && hypaced->bell->ops->poll(NULL, hypaced->bell, NULL) & EPOLLIN)
		gpace_link_wake(link);
	else if (length <= 0 && length != -EAGAIN)
		gpace_link_lost(link);
}

static void let_go(struct hypaced *hypaced)
{
	if (hypaced->bell)
		sockfd_put(hypaced->bell);
	if (hypaced->commands)
		sockfd_put(hypaced->commands);
	if (hypaced->region)
		fput(hypaced->region);
	kfree(hypaced);
}

static void hypaced_close(struct gpace_link *link)
{
	struct hypaced *hypaced = link->state;

	remove_wait_queue(&hypaced->bell->wq.wait, &hypaced->listening);
	/* Others may still hold the socket. */
	kernel_sock_shutdown(hypaced->commands, SHUT_RDWR);
	let_go(hypaced);
}

static const struct gpace_link_ops hypaced_ops = {
	.command = hypaced_command,
	.close = hypaced_close,
	.acknowledge = hypaced_acknowledge,
};

static int take_socket(int fd, int type, struct socket **socket)
{
	int error;

	*socket = sockfd_lookup(fd, &error);
	if (!*socket)
		return error;
	return (*socket)->ops->family == AF_UNIX && (*socket)->type == type ? 0 : -EPROTOTYPE;
}

static int take_files(struct hypaced *hypaced, const struct pacer_guest_attach *attach)
{
	hypaced->region = fget(attach->region_fd);
	if (!hypaced->region)
		return -EBADF;
	hypaced->link->region = gpace_region_of(hypaced->region, &attach->limits);
	if (!hypaced->link->region)
		return -EINVAL;
	return take_socket(attach->fd, SOCK_SEQPACKET, &hypaced->commands)
		       ?: take_socket(attach->bell_fd, SOCK_STREAM, &hypaced->bell);
}

int gpace_hypaced_open(struct gpace_link *link, struct pacer_command *command)
{
	struct hypaced *hypaced = kzalloc(sizeof(*hypaced), GFP_KERNEL);
	int error;

	if (!hypaced)
		return -ENOMEM;
	hypaced->link = link;
	error = take_files(hypaced, (const void *)command->body);
	if (error) {
		let_go(hypaced);
		return error;
	}
	link->ops = &hypaced_ops;
	link->state = hypaced;
	init_waitqueue_func_entry(&hypaced->listening, bell_rang);
	add_wait_queue(&hypaced->bell->wq.wait, &hypaced->listening);
	return 0;
}
