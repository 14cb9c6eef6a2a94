/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The event log. A thread of its own waits for the disk. */
#include "gpaced.h"
#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static struct gp_journal *journal;
static int file;
static pthread_t writer;
static sem_t work;
static atomic_bool woken, ending;
static atomic_int last_error;

/* What can't be written stays, and is tried again with the next record. */
static void write_out(void)
{
	struct gp_span span;

	while ((span = gp_journal_peek(journal)).length) {
		ssize_t written = write(file, span.data, span.length);
		int error = written < 0 ? errno : 0;

		if (atomic_exchange(&last_error, error) != error && error)
			say("can't write the event log: %s", strerror(error));
		if (written <= 0)
			return;
		gp_journal_advance(journal, written);
	}
}

static void *run_writer(void *unused)
{
	const struct timespec delay = { .tv_nsec = GP_JOURNAL_DELAY_MS * 1000000L };

	while (!ending) {
		sem_wait(&work);
		if (!ending)
			nanosleep(&delay, NULL);
		woken = false;
		write_out();
	}
	return NULL;
}

void log_event(void *host, struct pacer_event *event)
{
	if (!journal)
		return;
	if (!gp_journal_add(journal, event, now_ns()))
		tenant->core->counters.events_dropped++;
	if (!atomic_exchange(&woken, true))
		sem_post(&work);
}

static void release(void)
{
	sem_destroy(&work);
	close(file);
	free(journal);
	journal = NULL;
}

int log_start(int fd)
{
	struct pacer_event start = { .kind = PACER_EVENT_START, .value = tenant->limits.cell };
	int flags = fcntl(fd, F_GETFL), error;
	struct stat status;

	if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
		return -EBADF;
	if (fstat(fd, &status) || !S_ISREG(status.st_mode) || !(flags & O_APPEND))
		return -EINVAL;
	file = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (file < 0)
		return -errno;
	sem_init(&work, 0, 0);
	woken = false;
	ending = false;
	last_error = 0;
	journal = calloc(1, sizeof(*journal));
	error = journal ? pthread_create(&writer, NULL, run_writer, NULL) : ENOMEM;
	if (error)
		release();
	else
		log_event(NULL, &start);
	return -error;
}

void log_end(void)
{
	if (!journal)
		return;
	ending = true;
	sem_post(&work);
	pthread_join(writer, NULL);
	write_out();
	gp_journal_add(journal, NULL, now_ns());
	write_out();
	release();
}

void log_status(struct pacer_guest_status *status)
{
	status->flags |= journal ? PACER_GUEST_LOGGING : 0;
	status->log_errno = last_error;
}
