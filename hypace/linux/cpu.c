// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "cpu.h"

#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PF_KTHREAD 0x00200000

bool hd_pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return !sched_setaffinity(0, sizeof(set), &set);
}

void hd_ask_short_slice(uint64_t ns)
{
	/* The kernel's struct sched_attr, which this C library lacks. */
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr;

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = ns < attr.runtime ? ns : attr.runtime;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static bool read_text(const char *path, char *text, size_t size)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return false;
	text[fread(text, 1, size - 1, file)] = 0;
	fclose(file);
	return true;
}

/* Reads a list such as 1,4-7. A missing file is an empty list. */
static cpu_set_t read_cpus(const char *path)
{
	char text[4096], *rest = text;
	cpu_set_t set;

	CPU_ZERO(&set);
	if (!read_text(path, text, sizeof(text)))
		return set;
	while (*rest >= '0' && *rest <= '9') {
		long first = strtol(rest, &rest, 10);
		long last = *rest == '-' ? strtol(rest + 1, &rest, 10) : first;

		while (first <= last && first < CPU_SETSIZE)
			CPU_SET(first++, &set);
		rest += *rest == ',';
	}
	return set;
}

static bool is_kernel_thread(const char *stat)
{
	const char *field = strrchr(stat, ')');

	/* The flags are the seventh field after the name. */
	for (int i = 0; field && i < 7; i++)
		field = strchr(field + 1, ' ');
	return field && (strtoul(field, NULL, 10) & PF_KTHREAD);
}

static bool has_cpu_alone(int cpu, pid_t thread)
{
	bool alone = true, sees_all = false;
	glob_t found;

	if (glob("/proc/[0-9]*/task/[0-9]*/stat", GLOB_NOSORT, NULL, &found))
		return false;
	for (size_t i = 0; alone && i < found.gl_pathc; i++) {
		char stat[1024];
		cpu_set_t allowed;
		pid_t other;

		if (!read_text(found.gl_pathv[i], stat, sizeof(stat)))
			continue;
		other = strtol(stat, NULL, 10);
		/* A container, or hidepid, hides the kernel's threads along with the neighbours. */
		if (is_kernel_thread(stat))
			sees_all = true;
		else if (other != thread && !sched_getaffinity(other, sizeof(allowed), &allowed))
			alone = !CPU_ISSET(cpu, &allowed);
	}
	globfree(&found);
	return alone && sees_all;
}

bool hd_is_dedicated(int cpu, pid_t thread)
{
	cpu_set_t isolated = read_cpus("/sys/devices/system/cpu/isolated"), siblings;
	char path[96];

	if (!CPU_ISSET(cpu, &isolated))
		return false;
	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
		 cpu);
	siblings = read_cpus(path);
	return CPU_COUNT(&siblings) == 1 && has_cpu_alone(cpu, thread);
}
