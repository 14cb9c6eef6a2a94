/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * gpace.ko: the core's host in the kernel. Each open control node is a tenant, whose core runs in
 * one work item. Wake-ups only mark what is ready, and queue that.
 *
 * Locks, outermost first: command_lock, the list of tenants, lock, a socket's own, ready_lock.
 */
#ifndef GPACE_HOST_H
#define GPACE_HOST_H

#include <linux/fs.h>
#include <linux/mutex.h>
#include <linux/net.h>
#include <linux/poll.h>
#include <linux/workqueue.h>

#include "core/tenant.h"
#include "link.h"

struct gpace_log;

struct gpace_tenant {
	/* Held for a whole command. The fields up to `lock` change only under it. */
	struct mutex command_lock;
	struct gpace_link link;
	u32 link_kind;
	struct net *net; /* of the process that attached */
	struct list_head node;
	/* If the file is a region instead. Set once, and read without the lock. */
	void *region;
	size_t region_size;
	void *lent; /* the link's region, once the controller may map it; also read without the lock
		     */

	/* Held for all calls into the core, and never while waiting for HyPace or a disk. */
	struct mutex lock;
	struct gp_tenant *state; /* NULL until attached; set under both locks */
	bool running;		 /* attached, and HyPace has not gone */
	struct list_head listeners;
	struct socket *bell;   /* of whoever serves the mailbox */
	struct gpace_log *log; /* set under both locks */

	spinlock_t ready_lock; /* guards `ready` */
	struct list_head ready;
	unsigned long news; /* atomic bits */
	struct work_struct work;
	wait_queue_head_t hangup;
};

/* A socket that the tenant's work looks at whenever its wait queue is woken. */
struct gpace_watch {
	struct socket *socket;
	struct gpace_tenant *tenant;
	/* Runs under the tenant's lock, and may end the watch. */
	void (*ready)(struct gpace_watch *watch, __poll_t events);
	wait_queue_entry_t wait;
	struct list_head node;
};

/* tenant.c */
int gpace_tenants_init(void);
void gpace_tenants_exit(void);
struct gpace_tenant *gpace_tenant_new(void);
void gpace_tenant_free(struct gpace_tenant *tenant);
int gpace_tenant_attach(struct gpace_tenant *tenant, struct pacer_command *command);
bool gpace_tenant_is_lost(const struct gpace_tenant *tenant);
/* Returns what GPACE_IOC_INDICATE does. */
int gpace_tenants_indicate(struct socket *application, u32 class_id);
/* These need the tenant's lock. The first looks at the socket once without a wake-up. */
void gpace_watch_start(struct gpace_watch *watch);
void gpace_watch_again(struct gpace_watch *watch);
void gpace_watch_end(struct gpace_watch *watch);

/* control.c */
extern const struct file_operations gpace_control_fops;
/* The region that `file` has been made into, if it is the size that `limits` need, or NULL. */
void *gpace_region_of(struct file *file, const struct pacer_limits *limits);

/* sockets.c. All but the first function need the tenant's lock. */
extern const struct gp_ops gpace_socket_ops;
/* Returns false unless the socket is a TCP one, with such an address. */
bool gpace_address_of(struct socket *socket, bool peer, struct pacer_address *address);
int gpace_listen(struct gpace_tenant *tenant, struct pacer_listen *listen);
int gpace_unlisten(struct gpace_tenant *tenant, const struct pacer_address *address);
void gpace_unlisten_all(struct gpace_tenant *tenant);
/* Of the bytes that the core has written, how many the application has not read. */
u64 gpace_unread(const struct gp_flow *flow, struct socket *application);

/* mailbox.c. All need the tenant's lock. */
int gpace_mailbox_open(struct gpace_tenant *tenant, int fd);
void gpace_mailbox_check(struct gpace_tenant *tenant);
void gpace_mailbox_close(struct gpace_tenant *tenant);

/* log.c. The first two need command_lock alone, and the others `lock`. */
int gpace_log_start(struct gpace_tenant *tenant, int fd);
void gpace_log_end(struct gpace_tenant *tenant);
void gpace_log_event(void *host, struct pacer_event *event);
void gpace_log_status(const struct gpace_tenant *tenant, struct pacer_guest_status *status);

#endif
