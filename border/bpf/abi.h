/* What the border's programs and their controller share. Both come from one build, and a
 * controller always loads its own programs, so these layouts need no version. border/abi.py is
 * Python's view.
 */
#ifndef BORDER_ABI_H
#define BORDER_ABI_H

#include <linux/types.h>

/* The name, whether it is a departure (a client may have shown), and the help. */
#define PACER_BORDER_COUNTERS(X)                                                            \
	X(hidden, 0, "Packets that left with an encrypted source")                          \
	X(held, 0, "Of those, packets whose server holds its padding")                      \
	X(restored, 0, "Replies that were turned back into IPv4")                           \
	X(errors_out, 0, "ICMP errors translated for a server")                             \
	X(errors_in, 0, "ICMP errors translated for a client")                              \
	X(checksums_added, 0, "UDP packets that came without a checksum")                   \
	X(too_big, 0, "Refused with ICMP: too big for the uplink as IPv6")                  \
	X(expired, 0, "Refused with ICMP: no hops left")                                    \
	X(fragments, 0, "Dropped: fragments")                                               \
	X(malformed, 0, "Dropped: wrong lengths, versions or checksums")                    \
	X(unsupported, 0, "Dropped: IP options, extension headers, or no translation")      \
	X(forged, 0, "Dropped: not a reply to a recent packet")                             \
	X(no_key, 0, "Dropped: no key is live")                                             \
	X(no_address, 0, "Dropped: the server's IPv6 address is not known")                 \
	X(strangers, 0, "Dropped: the source is in none of the clients' networks")          \
	X(bypassed, 0, "Dropped: reached an uplink without crossing an inside interface")   \
	X(failed, 0, "Dropped: the kernel could not rewrite the packet")                    \
	X(tcp_dropped, 0, "Dropped by policy: not UDP, to a mapped server")                 \
	X(unmapped_dropped, 0, "Dropped by policy: to a server that is not mapped")         \
	X(ipv6_dropped, 0, "Dropped by policy: the clients' own IPv6")                      \
	X(tcp_passed, 1, "Left with the real address: not UDP, to a mapped server")         \
	X(unmapped_passed, 1, "Left with the real address: to a server that is not mapped") \
	X(ipv6_passed, 1, "Left with the real address: the clients' own IPv6")              \
	X(trains, 1, "Trains of UDP segments that left with one source for all")            \
	X(probes, 1, "Packets that kept their low hop limit, as traceroute's do")

#define BORDER_ENUM(name, departure, help) COUNT_##name,
enum border_counter {
	PACER_BORDER_COUNTERS(BORDER_ENUM) BORDER_COUNTERS
};

#define BORDER_VERSIONS 4 /* of keys; three are live at a time */
#define BORDER_NETWORKS 16
#define BORDER_SERVERS 65536
#define BORDER_ALIASES 8 /* IPv4 addresses that may share one IPv6 address */
#define BORDER_MTU_MAX 9216
#define PORT_TAG_BITS 13
#define SPECK64_ROUNDS 27
#define SPECK128_ROUNDS 32

/* Clients are numbered through their networks, so that a client takes few bits. Host order. */
struct border_network {
	__u32 first, size, number;
};

/* Fixed when the programs are loaded. */
struct border_settings {
	__u64 prefix; /* the upper half of every source, in host order */
	__u64 rotation_ns;
	__u64 salt; /* random: where paddings start, and which sockets share a count */
	struct border_network clients[BORDER_NETWORKS];
	__u8 nat64[16];
	__u8 nat64_at[4]; /* where each byte of an IPv4 address goes; all 0 for no NAT64 */
	__u8 networks;
	__u8 room_bits;		       /* 64 less the prefix's length */
	__u8 padding_bits, check_bits; /* the lowest two fields of a block */
	__u8 pass_tcp, pass_unmapped, pass_ipv6;
};

/* Kept current by the controller. */
struct border_state {
	__u32 mtu;	  /* the smallest of the uplinks' */
	__u32 unresolved; /* a name has never resolved, so any server might be a protected one */
};

/* Round keys. An unused slot holds random bytes, so that a packet which races with an update
 * never meets a key that an outsider knows.
 */
struct border_key {
	__u64 tag[SPECK128_ROUNDS];
	__u32 cipher[SPECK64_ROUNDS];
	__u32 live;
	__s64 from_ns; /* on CLOCK_MONOTONIC: it sends for one rotation from then */
};

struct border_server {
	__be32 address[4]; /* all 0 while it is not known */
	__u64 hold_ns;
};

struct border_aliases {
	__be32 address[BORDER_ALIASES]; /* the first 0 ends them */
};

/* A network of destinations. IPv4 is written as ::ffff:a.b.c.d. */
struct border_range {
	__u32 length;
	__be32 address[4];
};

#define BORDER_LOCAL 1 /* not beyond the border */
#define BORDER_NO_NAT64 2

#endif
