/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Closes what strangers send, in one thread of its own, since a close can block for as long as the
 * sender likes. A signal ends the wait of a socket with SO_LINGER. Nothing ends that of a file on
 * FUSE, so the loop must stop taking descriptors once many are waiting.
 */
#include "gpaced.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/time.h>
#include <unistd.h>

#define WAITING_MAX 256
#define PATIENCE_US 1000

static int queue[2];
static atomic_uint waiting;

static void interrupt(int number)
{
}

static void interrupt_every(long microseconds)
{
	const struct timeval period = { .tv_usec = microseconds };

	setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
}

static void mask_alarm(int how)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGALRM);
	pthread_sigmask(how, &set, NULL);
}

static void *run_closer(void *unused)
{
	int fd;

	mask_alarm(SIG_UNBLOCK);
	while (read(queue[0], &fd, sizeof(fd)) == sizeof(fd)) {
		interrupt_every(PATIENCE_US);
		close(fd);
		interrupt_every(0);
		waiting--;
	}
	return NULL;
}

int closer_start(void)
{
	const struct sigaction action = { .sa_handler = interrupt, .sa_flags = SA_RESTART };
	pthread_t thread;

	if (pipe2(queue, O_CLOEXEC) || fcntl(queue[1], F_SETFL, O_NONBLOCK))
		return -errno;
	sigaction(SIGALRM, &action, NULL);
	mask_alarm(SIG_BLOCK);
	return -pthread_create(&thread, NULL, run_closer, NULL);
}

bool closer_is_behind(void)
{
	return waiting >= WAITING_MAX;
}

/* A pipe holds far more than can wait. Were it full, a leak would be better than a stall. */
void close_later(int fd)
{
	waiting++;
	if (write(queue[1], &fd, sizeof(fd)) != sizeof(fd))
		waiting--;
}
