// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Starts HyPace, or says why not. A Xen whose HyPace refuses to start boots as it would without. */
#include <xen/cpu.h>
#include <xen/hypace.h>
#include <xen/init.h>
#include <xen/iommu.h>
#include <xen/xmalloc.h>
#include <asm/setup.h>

#include "host.h"

/* Preamble, FCS and the gap between frames. */
#define WIRE_OVERHEAD_BYTES 24
#define QUERY_WIRE_BYTES (NET_QUERY_MAX + WIRE_OVERHEAD_BYTES)
#define CELL_WIRE_BYTES (NET_FRAME_MAX + WIRE_OVERHEAD_BYTES)

struct core *__ro_after_init hypace_cores;
unsigned int __ro_after_init hypace_core_count;

static bool are_siblings(unsigned int cpu, unsigned int other)
{
	return cpumask_test_cpu(cpu, per_cpu(cpu_sibling_mask, other));
}

/* The whole core, since a guest on a sibling thread could both delay and watch the engine. */
bool hypace_reserves_cpu(unsigned int cpu)
{
	const struct core *core;

	for_each_core(core)
		if (are_siblings(cpu, core->options.cpu))
			return true;
	return false;
}

struct core *core_on(unsigned int cpu)
{
	struct core *core;

	for_each_core(core)
		if (core->options.cpu == cpu)
			return core;
	return NULL;
}

static int cf_check keep_cpu_online(struct notifier_block *block, unsigned long action, void *cpu)
{
	if (action != CPU_DOWN_PREPARE || !core_on((unsigned long)cpu))
		return NOTIFY_DONE;
	hypace_log(XENLOG_WARNING, "CPU%lu is reserved, and cannot go offline", (unsigned long)cpu);
	return notifier_from_errno(-EPERM);
}

static struct notifier_block cpu_notifier = {
	.notifier_call = keep_cpu_online,
	.priority = INT_MAX,
};

static bool __init is_link_local(const struct net_ip *ip)
{
	return ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

static const char *__init check_network(const struct hypace_options *options)
{
	const struct net_subnet *subnets = options->net.subnets;

	if (!options->nic.sbdf || !(subnets[NET_IPV4].prefix || subnets[NET_IPV6].prefix))
		return "hypace= needs nic= and ip=";
	for (const struct net_subnet *subnet = subnets; subnet < subnets + NET_FAMILIES; subnet++)
		if (net_is_set(&subnet->gateway) &&
		    (!subnet->prefix || net_same(&subnet->gateway, &subnet->address) ||
		     !(net_on_link(subnet, &subnet->gateway) || is_link_local(&subnet->gateway))))
			return "gateway= must be another address in the subnet of ip=";
	if (options->vf != NIC_WHOLE && options->net.vlan)
		return "a virtual function's VLAN is set in dom0: ip link set PORT vf N vlan ID";
	if (opt_dom0_pvh)
		return "the NIC can be hidden only from a PV dom0";
	return NULL;
}

/* Whether it is on the core of CPU0, or on one that another hypace= has. */
static bool __init is_taken(unsigned int cpu, const struct hypace_options *options)
{
	for (unsigned int i = 0; i < hypace_options_count; i++)
		if (&hypace_options[i] != options && hypace_options[i].cpu == cpu)
			return true;
	for (const struct hypace_options *other = hypace_options; other < options; other++)
		if (are_siblings(cpu, other->cpu))
			return true;
	return are_siblings(cpu, 0);
}

static const char *__init check_cpu(struct hypace_options *options)
{
	for (unsigned int cpu = cpumask_last(&cpu_online_map); cpu && !options->cpu; cpu--)
		if (cpu_online(cpu) && !is_taken(cpu, options))
			options->cpu = cpu;
	if (options->cpu >= nr_cpu_ids || !cpu_online(options->cpu))
		return "cpu= is not online";
	if (is_taken(options->cpu, options))
		return "each NIC needs a core of its own, other than that of CPU0";
	return hypace_cipher_check(options->cpu);
}

static unsigned int __init mbps_needed(const struct hypace_options *options)
{
	return DIV_ROUND_UP(8 * (options->batch * CELL_WIRE_BYTES + QUERY_WIRE_BYTES),
			    options->epoch_us);
}

static const char *__init check_nic(const struct hypace_options *options, struct nic *nic)
{
	unsigned int mbps = mbps_needed(options);
	const char *why;

	for (const struct hypace_options *other = hypace_options; other < options; other++) {
		if (other->nic.sbdf != options->nic.sbdf)
			continue;
		if (other->vf == options->vf || other->vf == NIC_WHOLE || options->vf == NIC_WHOLE)
			return "to share a port, each hypace= needs a vf= of its own";
		mbps += mbps_needed(other);
	}
	nic->port = options->nic;
	nic->vf = options->vf;
	nic->group_count = net_groups(&options->net, nic->groups);
	why = nic_find(nic);
	if (!why && mbps > nic->driver->link_mbps)
		why = "the link cannot carry a batch in an epoch: lower batch=, or raise epoch=";
	return why;
}

/* No NIC is touched until all options are known to be good, nor hidden until all have reset. */
static const char *__init claim_hardware(struct core *cores)
{
	const char *why = hypace_options_error;

	for (unsigned int i = 0; !why && i < hypace_options_count; i++) {
		struct hypace_options *options = &hypace_options[i];

		why = check_network(options) ?: check_nic(options, &cores[i].nic) ?: check_cpu(options);
		cores[i].options = *options;
	}
	for (unsigned int i = 0; !why && i < hypace_options_count; i++)
		why = nic_claim(&cores[i].nic);
	for (unsigned int i = 0; !why && i < hypace_options_count; i++)
		why = nic_hide(&cores[i].nic);
	return why;
}

static void __init announce(const struct core *core)
{
	const struct hypace_options *options = &core->options;
	const struct net_subnet *subnets = options->net.subnets;
	const uint8_t *ip = subnets[NET_IPV4].address.bytes;

	hypace_log("", "on CPU%u, %u us epochs of up to %u cells, AES-GCM self-test passed",
		   options->cpu, options->epoch_us, options->batch);
	printk("HyPace: %s at %pp", core->nic.driver->name, &options->nic);
	if (options->vf != NIC_WHOLE)
		printk(" vf %u, once dom0 enables it,", options->vf);
	printk(" is");
	if (subnets[NET_IPV4].prefix)
		printk(" %u.%u.%u.%u,", ip[12], ip[13], ip[14], ip[15]);
	ip = subnets[NET_IPV6].address.bytes;
	for (int i = 0; subnets[NET_IPV6].prefix && i < 16; i += 2)
		printk("%s%x%s", i ? "" : " ", ip[i] << 8 | ip[i + 1], i < 14 ? ":" : ",");
	if (options->net.vlan)
		printk(" VLAN %u,", options->net.vlan);
	printk(" IOMMU %s\n", iommu_enabled ? "on" : "off");
}

void __init hypace_init(void)
{
	struct core *cores, *core;
	const char *why;

	if (!hypace_options_count)
		return;
	cores = xzalloc_array(struct core, hypace_options_count);
	why = cores ? claim_hardware(cores) : "there is no memory for it";
	if (why) {
		hypace_log(XENLOG_ERR, "not started: %s", why);
		xfree(cores);
		return;
	}

	hypace_cores = cores;
	hypace_core_count = hypace_options_count;
	for_each_core(core) {
		loop_init(core);
		announce(core);
	}
	register_cpu_notifier(&cpu_notifier);
}
