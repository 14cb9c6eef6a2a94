// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "realtime.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The watchdog looks each time that the thread has used this much CPU time. */
#define LOOK_EVERY_NS 200000000

static _Thread_local struct {
	timer_t timer;
	uint64_t wall_ns, cpu_ns;
	unsigned int percent;
	atomic_bool *held;
	char notice[128];
} watchdog;

/* Returns the time that `clock` has run since *last, and moves that on. */
static uint64_t lap(clockid_t clock, uint64_t *last)
{
	uint64_t before = *last;
	struct timespec now;

	clock_gettime(clock, &now);
	*last = now.tv_sec * 1000000000ull + now.tv_nsec;
	return *last - before;
}

static bool was_greedy(void)
{
	return lap(CLOCK_THREAD_CPUTIME_ID, &watchdog.cpu_ns) * 100 >
	       lap(CLOCK_MONOTONIC, &watchdog.wall_ns) * watchdog.percent;
}

/* Without privileges a thread can't clear SCHED_RESET_ON_FORK, so the way back keeps it. */
static int set_policy(int policy, int priority)
{
	return sched_setscheduler(0, policy | SCHED_RESET_ON_FORK,
				  &(struct sched_param){ .sched_priority = priority });
}

static void look(int number)
{
	int saved = errno;

	if (watchdog.held && *watchdog.held && was_greedy() && !set_policy(SCHED_OTHER, 0)) {
		*watchdog.held = false;
		timer_settime(watchdog.timer, 0, &(struct itimerspec){ 0 }, NULL);
		(void)!write(STDERR_FILENO, watchdog.notice, strlen(watchdog.notice));
	}
	errno = saved;
}

int realtime_enter(int priority, unsigned int percent, atomic_bool *held)
{
	const struct sigaction action = { .sa_handler = look, .sa_flags = SA_RESTART };
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGVTALRM };
	const struct timespec period = { .tv_nsec = LOOK_EVERY_NS };
	sigset_t set;
	int error;

	watchdog.percent = percent;
	watchdog.held = held;
	snprintf(watchdog.notice, sizeof(watchdog.notice),
		 "%.32s: warning: dropped real-time priority, after using over %u%% of a CPU\n",
		 program_invocation_short_name, percent);
	was_greedy();
	event._sigev_un._tid = gettid();
	sigemptyset(&set);
	sigaddset(&set, SIGVTALRM);
	if (sigaction(SIGVTALRM, &action, NULL) || sigprocmask(SIG_UNBLOCK, &set, NULL) ||
	    timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &watchdog.timer))
		return -errno;
	if (!timer_settime(watchdog.timer, 0, &(struct itimerspec){ period, period }, NULL) &&
	    !set_policy(SCHED_FIFO, priority)) {
		*held = true;
		return 0;
	}
	error = errno;
	timer_delete(watchdog.timer);
	return -error;
}
