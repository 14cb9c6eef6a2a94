// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The event log. The controller opens the file, and a work item of its own waits for the disk. */
#include <linux/file.h>
#include <linux/ktime.h>
#include <linux/vmalloc.h>

#include "core/journal.h"
#include "host.h"

struct gpace_log {
	struct file *file;
	struct delayed_work work;
	int error; /* of the last write */
	struct gp_journal journal;
};

/* What can't be written stays, and is tried again with the next record. */
static void write_out(struct gpace_log *log)
{
	struct gp_span span;

	while ((span = gp_journal_peek(&log->journal)).length) {
		loff_t position = 0; /* ignored, as the file appends */
		ssize_t written = kernel_write(log->file, span.data, span.length, &position);

		WRITE_ONCE(log->error, written < 0 ? -written : 0);
		if (written <= 0)
			return;
		gp_journal_advance(&log->journal, written);
	}
}

static void write_later(struct work_struct *work)
{
	write_out(container_of(to_delayed_work(work), struct gpace_log, work));
}

void gpace_log_event(void *host, struct pacer_event *event)
{
	struct gpace_tenant *tenant = host;
	struct gpace_log *log = tenant->log;

	if (!log)
		return;
	if (!gp_journal_add(&log->journal, event, ktime_get_ns()))
		tenant->state->core->counters.events_dropped++;
	queue_delayed_work(system_unbound_wq, &log->work, msecs_to_jiffies(GP_JOURNAL_DELAY_MS));
}

static int check_file(const struct file *file)
{
	if (!(file->f_mode & FMODE_WRITE))
		return -EBADF;
	/* The kernel warns of a file that it is asked to write and can't. */
	if (!S_ISREG(file_inode(file)->i_mode) || !(file->f_flags & O_APPEND) ||
	    !file->f_op->write_iter || file->f_op->write)
		return -EINVAL;
	return 0;
}

int gpace_log_start(struct gpace_tenant *tenant, int fd)
{
	struct pacer_event start = { .kind = PACER_EVENT_START,
				     .value = tenant->state->limits.cell };
	struct file *file = fget(fd);
	struct gpace_log *log;
	int error;

	if (!file)
		return -EBADF;
	error = check_file(file);
	log = error ? NULL : vzalloc(sizeof(*log));
	if (!log) {
		fput(file);
		return error ?: -ENOMEM;
	}
	log->file = file;
	INIT_DELAYED_WORK(&log->work, write_later);

	mutex_lock(&tenant->lock);
	tenant->log = log;
	gpace_log_event(tenant, &start);
	mutex_unlock(&tenant->lock);
	return 0;
}

void gpace_log_end(struct gpace_tenant *tenant)
{
	struct gpace_log *log = tenant->log;

	if (!log)
		return;
	mutex_lock(&tenant->lock);
	tenant->log = NULL;
	mutex_unlock(&tenant->lock);

	/* By the work item, since a process that was killed can't write. */
	queue_delayed_work(system_unbound_wq, &log->work, 0);
	flush_delayed_work(&log->work);
	gp_journal_add(&log->journal, NULL, ktime_get_ns());
	queue_delayed_work(system_unbound_wq, &log->work, 0);
	flush_delayed_work(&log->work);
	fput(log->file);
	vfree(log);
}

void gpace_log_status(const struct gpace_tenant *tenant, struct pacer_guest_status *status)
{
	if (!tenant->log)
		return;
	status->flags |= PACER_GUEST_LOGGING;
	status->log_errno = READ_ONCE(tenant->log->error);
}
