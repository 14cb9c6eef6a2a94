/* ICMP errors: translated by RFC 7915 §4.2 and §5.2, and the border's own. A quoted UDP checksum
 * becomes 0, since the old one is a sum over the client's address.
 */
#ifndef BORDER_ICMP_H
#define BORDER_ICMP_H

#include "packet.h"
#include "source.h"

/* For errors from routers that have no IPv4 address (RFC 7600): 192.0.0.8. */
#define DUMMY_ADDRESS bpf_htonl(0xc0000008)
/* Of a client's payload, which QUIC needs to believe an error. */
#define QUOTED_MAX 64

enum {
	V4_UNREACHABLE = 3,
	V4_QUENCH,
	V4_REDIRECT,
	V4_EXPIRED = 11,
	V4_PARAMETER
};
enum {
	V6_UNREACHABLE = 1,
	V6_TOO_BIG,
	V6_EXPIRED,
	V6_PARAMETER
};
#define V4_TOO_BIG 4 /* a code of V4_UNREACHABLE */
#define NONE 0xff

#define ICMP(type, code, rest) ((struct icmp){ type, code, 0, bpf_htonl(rest) })

struct error4 {
	struct head4 outer, inner;
	__u8 payload[QUOTED_MAX];
};

static __always_inline bool quotes_a_packet(__u8 type)
{
	return (type >= V4_UNREACHABLE && type <= V4_REDIRECT) || type == V4_EXPIRED ||
	       type == V4_PARAMETER;
}

static __always_inline __u32 at_least_minimum(__u32 mtu)
{
	return mtu < IPV6_MTU_MIN ? IPV6_MTU_MIN : mtu;
}

/* The verifier must see the very index that is used being checked. */
static __always_inline __u8 look_up(const __u8 *table, __u64 size, __u64 index)
{
	barrier_var(index);
	return index < size ? table[index] : NONE;
}

/* The type is 0 where there is no translation. */
static __always_inline struct icmp icmp_to6(struct icmp old)
{
	static const __u8 codes[16] = { 0, 0, NONE, 4, NONE, 0, 0, 0, 0, 1, 1, 0, 0, 1, NONE, 1 };
	static const __u8 pointers[20] = { 0,	 1,    4, 4, NONE, NONE, NONE, NONE, 7,	 6,
					   NONE, NONE, 8, 8, 8,	   8,	 24,   24,   24, 24 };
	__u32 rest = bpf_ntohl(old.rest);
	__u8 code = old.code, new_code = look_up(codes, sizeof(codes), code);
	__u8 pointer = look_up(pointers, sizeof(pointers), rest >> 24);

	if (old.type == V4_UNREACHABLE && code == V4_TOO_BIG)
		return ICMP(V6_TOO_BIG, 0, at_least_minimum((rest & 0xffff) + GROWTH));
	if (old.type == V4_UNREACHABLE && code == 2)
		return ICMP(V6_PARAMETER, 1, offsetof(struct ipv6hdr, nexthdr));
	if (old.type == V4_UNREACHABLE && new_code != NONE)
		return ICMP(V6_UNREACHABLE, new_code, 0);
	if (old.type == V4_EXPIRED)
		return ICMP(V6_EXPIRED, code, 0);
	if (old.type == V4_PARAMETER && (code == 0 || code == 2) && pointer != NONE)
		return ICMP(V6_PARAMETER, 0, pointer);
	return ICMP(0, 0, 0);
}

static __always_inline struct icmp icmp_to4(struct icmp old)
{
	static const __u8 codes[] = { 1, 10, 1, 1, 3 };
	static const __u8 pointers[8] = { 0, 1, NONE, NONE, 2, 2, 9, 8 };
	__u32 rest = bpf_ntohl(old.rest);

	if (old.type == V6_UNREACHABLE && old.code <= 4)
		return ICMP(V4_UNREACHABLE, look_up(codes, sizeof(codes), old.code), 0);
	if (old.type == V6_TOO_BIG)
		return ICMP(V4_UNREACHABLE, V4_TOO_BIG,
			    at_least_minimum(rest > 0xffff ? 0xffff : rest) - GROWTH);
	if (old.type == V6_EXPIRED)
		return ICMP(V4_EXPIRED, old.code, 0);
	if (old.type == V6_PARAMETER && old.code == 1)
		return ICMP(V4_UNREACHABLE, 2, 0);
	if (old.type == V6_PARAMETER && old.code == 0 && rest < sizeof(struct ipv6hdr)) {
		__u32 pointer = rest >= 24 ? 16 : rest >= 8 ? 12 : look_up(pointers, 8, rest);

		if (pointer != NONE)
			return ICMP(V4_PARAMETER, 0, pointer << 24);
	}
	return ICMP(0, 0, 0);
}

/* Finishes an error that has its ICMP header and quoted headers, and makes the packet into it.
 * The quoted payload is now at `offset`, and has `size` bytes.
 */
static __always_inline bool write_error4(struct __sk_buff *skb, struct error4 *error, __be32 from,
					 __u32 offset, __u64 size)
{
	if (size > QUOTED_MAX)
		size = QUOTED_MAX;
	barrier_var(size);
	if (size && bpf_skb_load_bytes(skb, offset, error->payload, size))
		return false;
	size += offsetof(struct error4, payload);
	build4(&error->outer.ip, IPPROTO_ICMP, size - sizeof(struct iphdr), from,
	       error->inner.ip.saddr, 0, counted(COUNT_errors_in), true);
	error->outer.icmp.check = ~fold(bpf_csum_diff(NULL, 0, (__be32 *)&error->outer.icmp,
						      sizeof(*error) - sizeof(struct iphdr), 0));
	if (skb->protocol != bpf_htons(ETH_P_IP) &&
	    !convert(skb, bpf_htons(ETH_P_IP), error, sizeof(struct iphdr)))
		return false;
	return !bpf_skb_change_tail(skb, ETH_HLEN + size, 0) &&
	       !bpf_skb_store_bytes(skb, ETH_HLEN, error, size, 0);
}

/* Sends a client's packet back to it, as an error. */
static __noinline int refuse(struct __sk_buff *skb, const struct head4 *head,
			     const struct icmp *why)
{
	struct error4 error = { .outer.icmp = *why, .inner = *head };
	__u8 macs[3 * ETH_ALEN];

	if (number_of(head->ip.saddr) < 0 || skb->pkt_type != 0 /* PACKET_HOST */)
		return DROP;
	if (!write_error4(skb, &error, DUMMY_ADDRESS, ETH_HLEN + sizeof(*head),
			  bpf_ntohs(head->ip.tot_len) - sizeof(*head)) ||
	    bpf_skb_load_bytes(skb, 0, macs, 2 * ETH_ALEN))
		return DROP;
	__builtin_memcpy(macs + 2 * ETH_ALEN, macs, ETH_ALEN);
	if (bpf_skb_store_bytes(skb, 0, macs + ETH_ALEN, 2 * ETH_ALEN, 0))
		return DROP;
	return bpf_redirect(skb->ifindex, 0);
}

/* An error about a reply, from a client or a router inside. It leaves as if from the client, and
 * quotes only headers, since systems differ in how much they quote.
 */
static __noinline int hide_error(struct __sk_buff *skb, const struct head4 *outer,
				 const struct head4 *inner, const struct border_server *server)
{
	struct ends ends = { inner->ip.daddr, inner->ip.saddr, inner->udp.dest, inner->udp.source };
	__u32 size = bpf_ntohs(outer->ip.tot_len) - sizeof(outer->ip);
	struct head6 new[2] = {};
	enum border_counter outcome;
	struct source source;

	if (!is_sound4(skb, &outer->ip) || size < sizeof(struct icmp) + sizeof(*inner) ||
	    inner->ip.ihl != 5 || ends.server != outer->ip.daddr ||
	    packet_sum(skb, ETH_HLEN + sizeof(outer->ip), size) != 0xffff)
		return count(COUNT_malformed, DROP);
	new[0].icmp = icmp_to6(outer->icmp);
	if (!new[0].icmp.type)
		return count(COUNT_unsupported, DROP);
	outcome = hide(&ends, server, &source);
	if (outcome != COUNT_hidden)
		return count(outcome, DROP);

	size = sizeof(new) - sizeof(struct ipv6hdr);
	build6(&new[0].ip, IPPROTO_ICMPV6, size, source.address, server->address);
	build6(&new[1].ip, IPPROTO_UDP, bpf_ntohs(inner->udp.len), server->address, source.address);
	new[1].udp = (struct udphdr){ ends.server_port, source.port, inner->udp.len };
	new[0].icmp.check = ~fold(pseudo_sum(&new[0].ip) + sum_of(&new[0].icmp, size));
	if (bpf_skb_change_tail(skb, ETH_HLEN + sizeof(new) - GROWTH, 0) ||
	    !convert(skb, bpf_htons(ETH_P_IPV6), new, sizeof(new[0])) ||
	    bpf_skb_store_bytes(skb, ETH_HLEN + sizeof(new[0]), &new[1], sizeof(new[1]), 0))
		return count(COUNT_failed, DROP);
	return count(COUNT_errors_out, PASS);
}

static __noinline int write_restored_error(struct __sk_buff *skb, const struct head6 *outer,
					   const struct head6 *inner, const struct ends *ends)
{
	bool from_server = same6(WORDS(outer->ip.saddr), WORDS(inner->ip.daddr));
	__u32 size = bpf_ntohs(outer->ip.payload_len) - sizeof(struct icmp) - sizeof(*inner);
	struct error4 error = { .outer.icmp = icmp_to4(outer->icmp) };

	if (!error.outer.icmp.type)
		return count(COUNT_unsupported, DROP);
	build4(&error.inner.ip, IPPROTO_UDP, bpf_ntohs(inner->ip.payload_len), ends->client,
	       ends->server, 0, 0, false);
	error.inner.udp = (struct udphdr){ ends->client_port, ends->server_port, inner->udp.len };
	if (!write_error4(skb, &error, from_server ? ends->server : DUMMY_ADDRESS,
			  ETH_HLEN + 2 * sizeof(*outer), size))
		return count(COUNT_failed, DROP);
	return count(COUNT_errors_in, PASS);
}

/* An error about a hidden packet, from its server or a router on the way. */
static __always_inline int restore_error(struct __sk_buff *skb, const struct head6 *outer)
{
	__u32 size = bpf_ntohs(outer->ip.payload_len);
	struct source source;
	struct head6 inner;
	struct ends ends;
	int sum;

	if (outer->icmp.type > V6_PARAMETER)
		return count(COUNT_unsupported, DROP);
	sum = packet_sum(skb, ETH_HLEN + sizeof(outer->ip), size);
	if (sum < 0 || fold(sum + pseudo_sum(&outer->ip)) != 0xffff ||
	    size < sizeof(struct icmp) + sizeof(inner) ||
	    bpf_skb_load_bytes(skb, ETH_HLEN + sizeof(*outer), &inner, sizeof(inner)))
		return count(COUNT_malformed, DROP);

	__builtin_memcpy(source.address, WORDS(inner.ip.saddr), 16);
	source.port = inner.udp.source;
	ends.server_port = inner.udp.dest;
	if (inner.ip.nexthdr != IPPROTO_UDP || !same6(source.address, WORDS(outer->ip.daddr)) ||
	    !reveal(&source, WORDS(inner.ip.daddr), &ends))
		return count(COUNT_forged, DROP);
	return write_restored_error(skb, outer, &inner, &ends);
}

#endif
