/* All that the programs remember. None of it is about a flow or a packet. */
#ifndef BORDER_MAPS_H
#define BORDER_MAPS_H

#include <linux/bpf.h>
#include <linux/pkt_cls.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "abi.h"

#define SEQUENCE_BITS 12

#define MAP(name, kind, key_type, value_type, entries, flags) \
	struct {                                              \
		__uint(type, BPF_MAP_TYPE_##kind);            \
		__uint(key_size, sizeof(key_type));           \
		__uint(value_size, sizeof(value_type));       \
		__uint(max_entries, entries);                 \
		__uint(map_flags, flags);                     \
	} name SEC(".maps")

const volatile struct border_settings settings SEC(".rodata.settings");
MAP(state, ARRAY, __u32, struct border_state, 1, 0);
MAP(keys, ARRAY, __u32, struct border_key, BORDER_VERSIONS, 0);
MAP(servers, HASH, __be32, struct border_server, BORDER_SERVERS, BPF_F_NO_PREALLOC);
MAP(aliases, HASH, __be32[4], struct border_aliases, BORDER_SERVERS, BPF_F_NO_PREALLOC);
MAP(ranges, LPM_TRIE, struct border_range, __u32, BORDER_SERVERS, BPF_F_NO_PREALLOC);
MAP(sequences, ARRAY, __u32, __u64, 1 << SEQUENCE_BITS, 0);
MAP(counters, PERCPU_ARRAY, __u32, __u64, BORDER_COUNTERS, 0);

/* Go on to the interface's other filters, and then to the kernel's routing. */
#define PASS TC_ACT_UNSPEC
#define DROP TC_ACT_SHOT

static __always_inline void *entry(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}

/* On this CPU. */
static __always_inline __u64 counted(enum border_counter which)
{
	const __u64 *counter = entry(&counters, which);

	return counter ? *counter : 0;
}

static __always_inline int count(enum border_counter which, int verdict)
{
	__u64 *counter = entry(&counters, which);

	if (counter)
		++*counter;
	return verdict;
}

#endif
