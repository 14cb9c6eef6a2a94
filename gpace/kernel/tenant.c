// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The life of a tenant, and the work item that runs its core. */
#include <linux/nsproxy.h>
#include <linux/rwsem.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>
#include <net/net_namespace.h>
#include <net/sock.h>

#include "host.h"

/* Bits of gpace_tenant.news. */
#define RINGS_CHANGED 0
#define LINK_LOST 1

static struct workqueue_struct *queue;
static LIST_HEAD(tenants); /* those that have attached */
static DECLARE_RWSEM(tenants_lock);

int gpace_tenants_init(void)
{
	/* Time spent waiting for a CPU comes out of the application's decide, delay and grid. */
	queue = alloc_workqueue("gpace", WQ_HIGHPRI | WQ_UNBOUND | WQ_SYSFS, 0);
	return queue ? 0 : -ENOMEM;
}

void gpace_tenants_exit(void)
{
	destroy_workqueue(queue);
}

static struct gpace_tenant *announce(struct gpace_link *link, int news)
{
	struct gpace_tenant *tenant = container_of(link, struct gpace_tenant, link);

	set_bit(news, &tenant->news);
	queue_work(queue, &tenant->work);
	return tenant;
}

void gpace_link_wake(struct gpace_link *link)
{
	announce(link, RINGS_CHANGED);
}

void gpace_link_lost(struct gpace_link *link)
{
	wake_up_all(&announce(link, LINK_LOST)->hangup);
}

bool gpace_tenant_is_lost(const struct gpace_tenant *tenant)
{
	return test_bit(LINK_LOST, &tenant->news);
}

void gpace_watch_again(struct gpace_watch *watch)
{
	struct gpace_tenant *tenant = watch->tenant;
	unsigned long flags;

	spin_lock_irqsave(&tenant->ready_lock, flags);
	if (list_empty(&watch->node))
		list_add_tail(&watch->node, &tenant->ready);
	spin_unlock_irqrestore(&tenant->ready_lock, flags);
	queue_work(queue, &tenant->work);
}

static int watch_woken(wait_queue_entry_t *wait, unsigned int mode, int flags, void *key)
{
	gpace_watch_again(container_of(wait, struct gpace_watch, wait));
	return 0;
}

/* As epoll does. Unlike a socket's callbacks, a waiter is not inherited, and is safely removed. */
void gpace_watch_start(struct gpace_watch *watch)
{
	INIT_LIST_HEAD(&watch->node);
	init_waitqueue_func_entry(&watch->wait, watch_woken);
	add_wait_queue(&watch->socket->wq.wait, &watch->wait);
	gpace_watch_again(watch);
}

void gpace_watch_end(struct gpace_watch *watch)
{
	remove_wait_queue(&watch->socket->wq.wait, &watch->wait);
	spin_lock_irq(&watch->tenant->ready_lock);
	list_del(&watch->node);
	spin_unlock_irq(&watch->tenant->ready_lock);
}

static struct gpace_watch *next_ready(struct gpace_tenant *tenant)
{
	struct gpace_watch *watch;

	spin_lock_irq(&tenant->ready_lock);
	watch = list_first_entry_or_null(&tenant->ready, struct gpace_watch, node);
	if (watch)
		list_del_init(&watch->node);
	spin_unlock_irq(&tenant->ready_lock);
	return watch;
}

static void stop(struct gpace_tenant *tenant)
{
	if (!tenant->running)
		return;
	tenant->running = false;
	gpace_unlisten_all(tenant);
	gpace_mailbox_close(tenant);
	gp_destroy(tenant->state->core);
}

/* Returns whether there may be more to do. */
static bool step(struct gpace_tenant *tenant)
{
	struct gpace_watch *watch;

	if (!tenant->running)
		return false;
	if (test_and_clear_bit(RINGS_CHANGED, &tenant->news)) {
		if (tenant->link.ops->acknowledge)
			tenant->link.ops->acknowledge(&tenant->link);
		gpace_mailbox_check(tenant);
		gp_service(tenant->state->core);
	}
	if (gpace_tenant_is_lost(tenant)) {
		pr_info("HyPace has gone, so every flow of its tenant is reset\n");
		stop(tenant);
		return false;
	}
	watch = next_ready(tenant);
	if (watch)
		watch->ready(watch, watch->socket->ops->poll(NULL, watch->socket, NULL));
	return watch;
}

/* The lock is dropped at each step, so that an indicator never waits for long. */
static void work(struct work_struct *item)
{
	struct gpace_tenant *tenant = container_of(item, struct gpace_tenant, work);
	bool more;

	do {
		mutex_lock(&tenant->lock);
		more = step(tenant);
		mutex_unlock(&tenant->lock);
		cond_resched();
	} while (more);
}

struct gpace_tenant *gpace_tenant_new(void)
{
	struct gpace_tenant *tenant = kzalloc(sizeof(*tenant), GFP_KERNEL);

	if (!tenant)
		return NULL;
	mutex_init(&tenant->command_lock);
	mutex_init(&tenant->lock);
	spin_lock_init(&tenant->ready_lock);
	INIT_LIST_HEAD(&tenant->listeners);
	INIT_LIST_HEAD(&tenant->ready);
	INIT_WORK(&tenant->work, work);
	init_waitqueue_head(&tenant->hangup);
	return tenant;
}

static int open_link(struct gpace_link *link, u32 kind, struct pacer_command *command)
{
	if (kind == PACER_LINK_HYPACED)
		return gpace_hypaced_open(link, command);
	if (IS_ENABLED(GPACE_HAS_XEN) && kind == PACER_LINK_XEN)
		return gpace_xen_open(link, command);
	return -EOPNOTSUPP;
}

int gpace_tenant_attach(struct gpace_tenant *tenant, struct pacer_command *command)
{
	const struct pacer_guest_attach *attach = (void *)command->body;
	void *memory = vzalloc(gp_tenant_size(&attach->limits));
	int error = memory ? open_link(&tenant->link, attach->link, command) : -ENOMEM;

	if (error || command->result != PACER_OK) {
		tenant->link = (struct gpace_link){};
		clear_bit(LINK_LOST, &tenant->news);
		vfree(memory);
		return error;
	}
	tenant->link_kind = attach->link;
	tenant->net = get_net(current->nsproxy->net_ns);

	mutex_lock(&tenant->lock);
	tenant->state = gp_tenant_create(memory, tenant->link.region, &attach->limits,
					 &gpace_socket_ops, tenant);
	tenant->running = true;
	mutex_unlock(&tenant->lock);

	down_write(&tenants_lock);
	list_add_tail(&tenant->node, &tenants);
	up_write(&tenants_lock);
	gpace_link_wake(&tenant->link);
	return 0;
}

static void detach(struct gpace_tenant *tenant)
{
	struct gp_tenant *state = tenant->state;
	u32 i;

	down_write(&tenants_lock);
	list_del(&tenant->node);
	up_write(&tenants_lock);

	mutex_lock(&tenant->lock);
	stop(tenant);
	mutex_unlock(&tenant->lock);
	tenant->link.ops->close(&tenant->link);
	gpace_log_end(tenant);

	for (i = 0; i < state->limits.tunnels; i++) {
		while (state->tunnels[i].backends)
			kfree(gp_backend_swap(state, &state->tunnels[i].backends->settings, NULL));
	}
	vfree(state);
	put_net(tenant->net);
}

void gpace_tenant_free(struct gpace_tenant *tenant)
{
	if (tenant->state)
		detach(tenant);
	cancel_work_sync(&tenant->work);
	vfree(tenant->region);
	kfree(tenant);
}

int gpace_tenants_indicate(struct socket *application, u32 class_id)
{
	struct pacer_address local, remote;
	struct gpace_tenant *tenant;
	struct gp_flow *flow = NULL;
	int result = -ENOTCONN;

	if (!gpace_address_of(application, false, &local) ||
	    !gpace_address_of(application, true, &remote))
		return result;
	down_read(&tenants_lock);
	list_for_each_entry(tenant, &tenants, node) {
		if (!net_eq(tenant->net, sock_net(application->sk)))
			continue;
		mutex_lock(&tenant->lock);
		flow = gp_connection_find(tenant->state, &remote, &local);
		if (flow)
			result = gp_tenant_indicate(tenant->state, flow, class_id,
						    gpace_unread(flow, application));
		mutex_unlock(&tenant->lock);
		if (flow)
			break;
	}
	up_read(&tenants_lock);
	return result;
}
