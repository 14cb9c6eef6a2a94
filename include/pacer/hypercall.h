/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The hypercall ABI: how 64-bit domains reach HyPace in Xen.
 *
 *   long hypace_op(unsigned int call, void *argument);
 *
 * `call` is HYPACE_CALL(op). Calls are synchronous, take up to a few epochs, and are preemptible.
 * A domain makes one at a time. The result is 0, or a negative errno; any op can give:
 *
 *   ENOSYS      this Xen has no HyPace, or no such op
 *   EOPNOTSUPP  HyPace was not turned on at boot, or refused to start
 *   EACCES      another version of this ABI
 *   EPERM       the provider has not allowed this domain, or the op is the provider's
 *   EFAULT      a bad pointer
 */
#ifndef PACER_HYPERCALL_H
#define PACER_HYPERCALL_H

#include <pacer/link.h>

/* From the far end of x86's own ranges, where upstream's next numbers will not collide. */
#define HYPACE_HYPERCALL 55	/* __HYPERVISOR_arch_7 */
#define HYPACE_VIRQ_RINGS 23	/* VIRQ_ARCH_7, global: the rings have changed */
#define HYPACE_VIRQ_DETACHED 22 /* VIRQ_ARCH_6, global: the provider has revoked the domain */

#define HYPACE_VERSION 1
#define HYPACE_CALL(op) (HYPACE_VERSION << 8 | (op))

enum hypace_op {
	/*
	 * struct hypace_attach. Xen holds the region's frames, and runs an engine on them. Limits
	 * that it refuses are reported in link.result, as in link.h. Fails with:
	 *
	 *   EINVAL   a wrong count, or a frame that is not the domain's own writable RAM
	 *   EISCONN  the domain is attached already
	 *   EBUSY    it is being migrated
	 *   ENOMEM
	 */
	HYPACE_OP_ATTACH = 1,
	/* No argument. Tells the peers, erases the keys and lets go of the frames, if attached. */
	HYPACE_OP_DETACH = 2,
	/*
	 * struct pacer_command. Fails with ENOTCONN unless attached. PACER_OP_BIND takes the
	 * unspecified address or HyPace's own, and a granted port or 0, and returns both.
	 */
	HYPACE_OP_COMMAND = 3,

	/* The provider's ops, on struct hypace_domain. ESRCH: no such domain, or not allowed. */

	/*
	 * Gives a domain its grant, or changes it. Fails with:
	 *
	 *   EINVAL      a field is out of range
	 *   EADDRINUSE  the ports overlap those of another domain on its core
	 *   ENOSPC      the core's heap or cells would be oversubscribed
	 *   EMFILE      the most domains are allowed already
	 *   EBUSY       the domain is attached, and would lose what it uses
	 *   EXDEV       it has a grant on another core
	 */
	HYPACE_OP_ALLOW = 16,
	HYPACE_OP_REVOKE = 17,
	/* Describes the allowed domain with the lowest id that is at least `domain`. */
	HYPACE_OP_NEXT_DOMAIN = 18,
	/* struct hypace_host, of the first core. */
	HYPACE_OP_HOST = 19,
	/* struct hypace_core. ESRCH: there is none with that index. */
	HYPACE_OP_CORE = 20,
};

struct hypace_attach {
	struct pacer_attach link; /* `core` is 0 */
	uint64_t frames;	  /* address of the region's frame numbers (gfns), as uint64_t */
	uint64_t frame_count;	  /* pacer_region_size() / 4096 */
};

struct hypace_resources {
	uint64_t memory; /* bytes: the region, which is the domain's own, and the engine */
	uint64_t heap;	 /* bytes: the engine alone, which is Xen's */
	uint64_t flows;
	uint64_t cells_per_epoch;
};

#define HYPACE_COUNTERS_ROOM 64
#define HYPACE_CORES_MAX 8

struct hypace_domain {
	uint16_t domain;
	uint16_t attached; /* back */
	uint16_t first_port, last_port;
	struct hypace_resources granted;
	struct hypace_resources used; /* back */
	union {			      /* back: since it attached */
		struct pacer_public_counters counters;
		uint64_t counters_room[HYPACE_COUNTERS_ROOM - 1];
	};
	uint64_t core; /* the index of the reserved core that runs its engine */
};

/* As in counters.h: append only. */
/* clang-format off */
#define HYPACE_HOST_COUNTERS(X) \
	X(epochs, 0, "Epochs run") \
	X(batches, 0, "Doorbell writes") \
	X(late_batches, 1, "Batches that missed their boundary and waited for a later one") \
	X(late_turns, 1, "Times that one tenant's work ran into the turn of the next") \
	X(frames_sent, 0, "Frames sent, ARP and neighbour discovery included") \
	X(frames_received, 0, "Frames received") \
	X(frames_ignored, 0, "Frames that were damaged, or of no use to HyPace") \
	X(frames_missed, 0, "Frames that the NIC had no buffer for") \
	X(send_errors, 0, "Cells dropped because the next hop was unknown or the NIC was full or down") \
	X(link_losses, 0, "Times that the link went down") \
	X(transmit_hangs, 0, "Times that the NIC stopped sending, and was reset")
/* clang-format on */

struct hypace_host_counters {
	HYPACE_HOST_COUNTERS(PACER_COUNTER_FIELD)
};

/* Bucket n counts the batches that left less than 2^n ns after their first boundary. */
#define HYPACE_LATENESS_BUCKETS 32

struct hypace_host {
	uint32_t cpu;
	uint32_t link_up;
	uint8_t address[4];
	uint8_t mac[6];
	uint16_t nic; /* PCI bus << 8 | device << 3 | function */
	uint32_t max_domains;
	uint64_t epoch_ns;
	uint64_t guard_ns; /* the paper's delta-xmit */
	uint64_t guard_cap_ns;
	uint64_t heap, heap_granted;
	uint64_t cells_per_epoch, cells_per_epoch_granted;
	union {
		struct hypace_host_counters counters;
		uint64_t counters_room[HYPACE_COUNTERS_ROOM];
	};
	uint64_t lateness[HYPACE_LATENESS_BUCKETS]; /* the last takes all that are later still */
};

/* Each reserved core has a NIC or a virtual function, addresses and tenants of its own. */
struct hypace_core {
	uint32_t index; /* the rest comes back */
	uint32_t vlan;
	uint8_t address6[16]; /* this and host.address are zero if it has none */
	char driver[16];
	struct hypace_host host;
};

_Static_assert(sizeof(struct hypace_core) == 888, "the ABI is fixed");
_Static_assert(sizeof(struct hypace_attach) == 144, "the ABI is fixed");
_Static_assert(sizeof(struct hypace_domain) == 584, "the ABI is fixed");
_Static_assert(sizeof(struct hypace_host) == 848, "the ABI is fixed");

#endif
