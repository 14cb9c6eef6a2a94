/* Headers and checksums. Headers are copied out of a packet, and new ones are built whole, so
 * nothing of a client's header leaves unless it is named here.
 *
 * Where returns are guarded against speculation, each call costs as much as a third of a cipher.
 * So the path of a UDP packet is inlined, and touches the packet directly.
 */
#ifndef BORDER_PACKET_H
#define BORDER_PACKET_H

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include "maps.h"

#define GROWTH (sizeof(struct ipv6hdr) - sizeof(struct iphdr))
#define IPV6_MTU_MIN 1280
#define DONT_FRAGMENT 0x4000
#define FRAGMENT 0x3fff
#define HOP_LIMIT 64

struct icmp {
	__u8 type, code;
	__sum16 check;
	__be32 rest;
};

struct head4 {
	struct iphdr ip;
	union {
		struct udphdr udp;
		struct icmp icmp;
	};
};

struct head6 {
	struct ipv6hdr ip;
	union {
		struct udphdr udp;
		struct icmp icmp;
	};
};

#define WORDS(address) ((address).in6_u.u6_addr32)

static __always_inline __u16 fold(__u64 sum)
{
	sum = (sum & 0xffffffff) + (sum >> 32);
	sum = (sum & 0xffff) + (sum >> 16);
	sum = (sum & 0xffff) + (sum >> 16);
	return (sum & 0xffff) + (sum >> 16);
}

/* Of a constant number of bytes, which is a multiple of 4. */
static __always_inline __u64 sum_of(const void *bytes, int size)
{
	__u64 sum = 0;

	for (int i = 0; i < size / 4; i++)
		sum += ((const __u32 *)bytes)[i];
	return sum;
}

static __always_inline __u64 pseudo_sum(const struct ipv6hdr *ip)
{
	return sum_of(&ip->saddr, 32) + ip->payload_len + bpf_htons(ip->nexthdr);
}

/* Of a packet's bytes. Negative if they are not there, or too many. Being global, it is verified
 * once, and not again for each caller.
 */
__noinline int packet_sum(struct __sk_buff *skb, __u32 offset, __u32 size)
{
	__u32 sum = 0, chunk[32];

	for (__u32 done = 0; done < BORDER_MTU_MAX; done += sizeof(chunk)) {
		__u64 left = size - done;

		__builtin_memset(chunk, 0, sizeof(chunk));
		if (left > sizeof(chunk))
			left = sizeof(chunk);
		barrier_var(left);
		if (!left || bpf_skb_load_bytes(skb, offset + done, chunk, left))
			return -1;
		sum = bpf_csum_diff(NULL, 0, chunk, sizeof(chunk), sum);
		if (size - done <= sizeof(chunk))
			return fold(sum);
	}
	return -1;
}

/* Where the first `size` bytes after the Ethernet header are, or NULL. */
static __always_inline void *header(struct __sk_buff *skb, __u32 size)
{
	/* Volatile, since the verifier refuses a pointer to either field. */
	volatile struct __sk_buff *fields = skb;
	void *at = (void *)(long)fields->data + ETH_HLEN;

	if (at + size <= (void *)(long)fields->data_end)
		return at;
	bpf_skb_pull_data(skb, ETH_HLEN + size);
	at = (void *)(long)fields->data + ETH_HLEN;
	return at + size <= (void *)(long)fields->data_end ? at : NULL;
}

/* A word at a time, where a plain memcpy() would go by bytes. `size` is a constant, and at
 * most that of a head6.
 */
static __always_inline void copy(void *to, const void *from, int size)
{
#pragma clang loop unroll(full)
	for (int i = 0; i < sizeof(struct head6) / 4; i++)
		if (i < size / 4)
			((__u32 *)to)[i] = ((const __u32 *)from)[i];
}

static __always_inline bool load(struct __sk_buff *skb, void *head, int size)
{
	const void *at = header(skb, size);

	if (at)
		copy(head, at, size);
	return at;
}

/* A last fragment may end before a UDP header would. That part then reads as zeros. */
static __always_inline bool load4(struct __sk_buff *skb, struct head4 *head)
{
	head->udp = (struct udphdr){};
	return load(skb, head, sizeof(*head)) || load(skb, &head->ip, sizeof(head->ip));
}

static __always_inline bool is_sound4(const struct __sk_buff *skb, const struct iphdr *ip)
{
	__u32 length = bpf_ntohs(ip->tot_len);

	return ip->version == 4 && fold(sum_of(ip, sizeof(*ip))) == 0xffff &&
	       length >= sizeof(struct head4) && ETH_HLEN + length <= skb->len;
}

/* A train's UDP length is not that of the whole, and it always has a checksum. */
static __always_inline bool is_sound_udp(const struct __sk_buff *skb, const struct udphdr *udp,
					 __u32 length)
{
	return skb->gso_size ? udp->check : bpf_ntohs(udp->len) == length;
}

/* Traffic class, flow label and hop limit are the same for all clients. */
static __always_inline void build6(struct ipv6hdr *ip, __u8 protocol, __u32 payload,
				   const __be32 from[4], const __be32 to[4])
{
	*ip = (struct ipv6hdr){ .version = 6,
				.payload_len = bpf_htons(payload),
				.nexthdr = protocol,
				.hop_limit = HOP_LIMIT };
	__builtin_memcpy(WORDS(ip->saddr), from, 16);
	__builtin_memcpy(WORDS(ip->daddr), to, 16);
}

/* The TTL is fixed, or a server could measure how far inside its client is. */
static __always_inline void build4(struct iphdr *ip, __u8 protocol, __u32 payload, __be32 from,
				   __be32 to, __u8 tos, __be16 id, bool may_fragment)
{
	__u32 length = sizeof(*ip) + payload;

	*ip = (struct iphdr){ .version = 4,
			      .ihl = 5,
			      .tos = tos,
			      .tot_len = bpf_htons(length),
			      .ttl = HOP_LIMIT,
			      .protocol = protocol };
	ip->saddr = from;
	ip->daddr = to;
	if (length > IPV6_MTU_MIN - GROWTH && !may_fragment)
		ip->frag_off = bpf_htons(DONT_FRAGMENT);
	else
		ip->id = id;
	ip->check = ~fold(sum_of(ip, sizeof(*ip)));
}

/* Turns a packet into one of the other family, which starts with these bytes. */
static __always_inline bool convert(struct __sk_buff *skb, __be16 family, const void *head,
				    __u32 size)
{
	void *at;

	if (bpf_skb_change_proto(skb, family, 0))
		return false;
	at = header(skb, size);
	if (!at)
		return false;
	((__be16 *)at)[-1] = family;
	copy(at, head, size);
	return true;
}

/* Gives `new` the checksum that `old`, at `udp_at` in the packet, needs with other addresses and
 * another port. The addresses are given as the sums of each pair.
 */
static __always_inline bool amend(struct __sk_buff *skb, __u32 udp_at, const struct udphdr *old,
				  struct udphdr *new, __u64 old_addresses, __u64 new_addresses)
{
	__u32 at = udp_at + offsetof(struct udphdr, check);
	__u16 moved = fold(new_addresses + (__u16)~fold(old_addresses));
	__u16 ports = fold(sum_of(new, 4) + (__u16)~fold(sum_of(old, 4)));

	if (!skb->gso_size &&
	    old->check != fold(old_addresses + old->len + bpf_htons(IPPROTO_UDP))) {
		new->check = (__u16)~fold((__u16)~old->check + moved + ports) ?: 0xffff;
		return true;
	}
	/* It looks like one that a virtual machine left for a NIC to finish. The helper knows. */
	return !bpf_l4_csum_replace(skb, at, 0, moved, BPF_F_PSEUDO_HDR | BPF_F_MARK_MANGLED_0) &&
	       !bpf_l4_csum_replace(skb, at, 0, ports, BPF_F_MARK_MANGLED_0) &&
	       !bpf_skb_load_bytes(skb, at, &new->check, sizeof(new->check));
}

#endif
