// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Preloaded, it fakes what would harm the machine: a shortage, and real-time priority. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* While the file $SHORTAGE exists, this fails with $SHORTAGE_ERRNO and adds a byte to it. */
int accept4(int fd, __SOCKADDR_ARG address, socklen_t *length, int flags)
{
	int file = getenv("SHORTAGE") ? open(getenv("SHORTAGE"), O_WRONLY | O_APPEND) : -1;

	if (file < 0)
		return syscall(SYS_accept4, fd, address, length, flags);
	(void)!write(file, ".", 1);
	close(file);
	errno = atoi(getenv("SHORTAGE_ERRNO"));
	return -1;
}

int sched_setscheduler(pid_t pid, int policy, const struct sched_param *parameters)
{
	dprintf(STDERR_FILENO, "%s %d\n", (policy & 0xff) == SCHED_FIFO ? "FIFO" : "OTHER",
		parameters->sched_priority);
	return 0;
}

/* With $GREEDY, a thread seems to have used an hour of CPU time whenever it asks. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	static int hours;
	int result = syscall(SYS_clock_gettime, clock, time);

	if (clock == CLOCK_THREAD_CPUTIME_ID && getenv("GREEDY"))
		time->tv_sec += 3600 * hours++;
	return result;
}
