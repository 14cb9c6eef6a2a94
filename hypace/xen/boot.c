// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Starts HyPace, or says why not. A Xen whose HyPace refuses to start boots as it would without. */
#include <xen/cpu.h>
#include <xen/hypace.h>
#include <xen/init.h>
#include <xen/iommu.h>
#include <asm/setup.h>

#include "host.h"

/* Preamble, FCS and the gap between frames. */
#define WIRE_OVERHEAD_BYTES 24
#define ARP_WIRE_BYTES (60 + WIRE_OVERHEAD_BYTES)
#define CELL_WIRE_BYTES (NET_HEADER_BYTES + NET_MAX_PAYLOAD + WIRE_OVERHEAD_BYTES)

bool __ro_after_init hypace_running;

/* The whole core, since a guest on a sibling thread could both delay and watch the engine. */
bool hypace_reserves_cpu(unsigned int cpu)
{
	return hypace_running &&
	       cpumask_test_cpu(cpu, per_cpu(cpu_sibling_mask, hypace_options.cpu));
}

static int cf_check keep_cpu_online(struct notifier_block *block, unsigned long action, void *cpu)
{
	if (action != CPU_DOWN_PREPARE || (unsigned long)cpu != hypace_options.cpu)
		return NOTIFY_DONE;
	hypace_log(XENLOG_WARNING, "CPU%u is reserved, and cannot go offline", hypace_options.cpu);
	return notifier_from_errno(-EPERM);
}

static struct notifier_block cpu_notifier = {
	.notifier_call = keep_cpu_online,
	.priority = INT_MAX,
};

static const char *__init check_options(const struct hypace_options *options)
{
	if (!options->nic.sbdf || !options->address)
		return "hypace= needs nic= and ip=";
	if (options->gateway && (options->gateway == options->address ||
				 ((options->gateway ^ options->address) & options->netmask)))
		return "gateway= must be another address in the subnet of ip=";
	if (opt_dom0_pvh)
		return "the NIC can be hidden only from a PV dom0";
	return NULL;
}

void __init hypace_reserve_dma(void)
{
	struct hypace_options *options = &hypace_options;

	if (!options->wanted || options->error)
		return;
	hypace_nic.sbdf = options->nic;
	options->error = check_options(options) ?: nic_reserve_dma(&hypace_nic);
}

static const char *__init claim_hardware(struct hypace_options *options)
{
	unsigned int batch_bits = 8 * (options->batch * CELL_WIRE_BYTES + ARP_WIRE_BYTES);

	if (batch_bits > options->epoch_us * hypace_nic.driver->link_mbps)
		return "the link cannot carry a batch in an epoch: lower batch=, or raise epoch=";
	if (!options->cpu)
		options->cpu = cpumask_last(&cpu_online_map);
	if (options->cpu >= nr_cpu_ids || !cpu_online(options->cpu))
		return "cpu= is not online";
	if (cpumask_test_cpu(0, per_cpu(cpu_sibling_mask, options->cpu)))
		return "it needs a core other than that of CPU0";
	return hypace_cipher_check(options->cpu) ?: nic_claim(&hypace_nic);
}

void __init hypace_init(void)
{
	struct hypace_options *options = &hypace_options;

	if (!options->wanted)
		return;
	options->error = options->error ?: claim_hardware(options);
	if (options->error) {
		hypace_log(XENLOG_ERR, "not started: %s", options->error);
		return;
	}

	loop_init();
	register_cpu_notifier(&cpu_notifier);
	hypace_running = true;
	hypace_log("", "on CPU%u, %u us epochs of up to %u cells, AES-GCM self-test passed",
		   options->cpu, options->epoch_us, options->batch);
	hypace_log("", "%s at %pp is %u.%u.%u.%u, IOMMU %s", hypace_nic.driver->name, &options->nic,
		   hypace_status.address[0], hypace_status.address[1], hypace_status.address[2],
		   hypace_status.address[3], iommu_enabled ? "on" : "off");
}
