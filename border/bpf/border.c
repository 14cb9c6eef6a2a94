/* The border's three tc programs. They only rewrite packets, and the kernel then routes them.
 *
 * What they guarantee: a UDP packet for a mapped server, or an ICMP error that quotes one from it,
 * goes on as IPv6 or not at all. Whatever else goes out is counted.
 */
#include "icmp.h"

/* No system starts a packet with so few hops, unless it is asked to. */
#define PROBE_HOPS 24

char LICENSE[] SEC("license") = "Dual MIT/GPL";

#define BY_POLICY(kind)                                            \
	(settings.pass_##kind ? count(COUNT_##kind##_passed, PASS) \
			      : count(COUNT_##kind##_dropped, DROP))

static __always_inline int hide_udp(struct __sk_buff *skb, const struct head4 *old,
				    const struct border_server *server, __u32 mtu)
{
	struct ends ends = { old->ip.saddr, old->ip.daddr, old->udp.source, old->udp.dest };
	__u32 size = bpf_ntohs(old->ip.tot_len) - sizeof(old->ip);
	const __u32 udp_at = ETH_HLEN + sizeof(old->ip);
	enum border_counter outcome;
	struct source source;
	struct head6 new;
	bool done;

	if (!is_sound4(skb, &old->ip) || !is_sound_udp(skb, &old->udp, size))
		return count(COUNT_malformed, DROP);
	if (old->ip.ttl <= 1)
		return count(COUNT_expired, refuse(skb, old, &ICMP(V4_EXPIRED, 0, 0)));
	if (sizeof(new.ip) + (skb->gso_size ? sizeof(new.udp) + skb->gso_size : size) > mtu)
		return count(COUNT_too_big,
			     refuse(skb, old, &ICMP(V4_UNREACHABLE, V4_TOO_BIG, mtu - GROWTH)));
	outcome = hide(&ends, server, &source);
	if (outcome != COUNT_hidden)
		return count(outcome, DROP);

	build6(&new.ip, IPPROTO_UDP, size, source.address, server->address);
	new.udp = old->udp;
	new.udp.source = source.port;
	if (old->ip.ttl <= PROBE_HOPS) {
		new.ip.hop_limit = old->ip.ttl;
		count(COUNT_probes, PASS);
	}
	if (old->udp.check) {
		done = amend(skb, udp_at, &old->udp, &new.udp, sum_of(&old->ip.saddr, 8),
			     sum_of(&new.ip.saddr, 32));
	} else {
		int sum = packet_sum(skb, udp_at, size);
		__u64 change = pseudo_sum(&new.ip) + source.port + (__u16)~old->udp.source;

		new.udp.check = (__u16)~fold(sum + change) ?: 0xffff;
		done = sum >= 0;
		count(COUNT_checksums_added, PASS);
	}
	if (!done || !convert(skb, bpf_htons(ETH_P_IPV6), &new, sizeof(new)))
		return count(COUNT_failed, DROP);
	if (server->hold_ns)
		count(COUNT_held, PASS);
	else if (skb->gso_size)
		count(COUNT_trains, PASS);
	return count(COUNT_hidden, PASS);
}

/* Reads the headers that an ICMP error quotes. False if it is no error, or not about UDP. */
static __always_inline bool quotes_udp(struct __sk_buff *skb, const struct iphdr *ip,
				       struct head4 *inner)
{
	__u32 at = ETH_HLEN + ip->ihl * 4;
	struct icmp icmp;

	return ip->protocol == IPPROTO_ICMP && !bpf_skb_load_bytes(skb, at, &icmp, sizeof(icmp)) &&
	       quotes_a_packet(icmp.type) &&
	       !bpf_skb_load_bytes(skb, at + sizeof(icmp), inner, sizeof(*inner)) &&
	       inner->ip.protocol == IPPROTO_UDP;
}

static __always_inline int native_ipv6(struct __sk_buff *skb)
{
	struct head6 head;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &head, sizeof(head)))
		return BY_POLICY(ipv6);
	/* Neighbour discovery may use the router's global address. */
	if (head.ip.nexthdr == IPPROTO_ICMPV6 && head.ip.hop_limit == 255 &&
	    head.icmp.type >= 133 && head.icmp.type <= 137)
		return PASS;
	return range_of(WORDS(head.ip.daddr)) == BORDER_LOCAL ? PASS : BY_POLICY(ipv6);
}

/* On what arrives from inside. */
SEC("tc")
int outbound(struct __sk_buff *skb)
{
	const struct border_state *now = entry(&state, 0);
	struct border_server server;
	struct head4 head, inner;
	enum destination kind;
	bool udp;

	if (skb->protocol == bpf_htons(ETH_P_IPV6))
		return native_ipv6(skb);
	/* The kernel has taken off one tag. Behind a second, anything could pass unseen. */
	if (skb->protocol == bpf_htons(ETH_P_8021Q) || skb->protocol == bpf_htons(ETH_P_8021AD))
		return count(COUNT_unsupported, DROP);
	if (skb->protocol != bpf_htons(ETH_P_IP))
		return PASS;
	if (!now || !load4(skb, &head))
		return count(COUNT_malformed, DROP);

	udp = head.ip.protocol == IPPROTO_UDP;
	kind = find_server(head.ip.daddr, &server);
	if (kind == LOCAL)
		return PASS;
	if (kind == UNMAPPED)
		return udp && now->unresolved ? count(COUNT_no_address, DROP) : BY_POLICY(unmapped);
	if (!udp && !quotes_udp(skb, &head.ip, &inner))
		return BY_POLICY(tcp);
	if (head.ip.frag_off & bpf_htons(FRAGMENT))
		return count(COUNT_fragments, DROP);
	if (head.ip.ihl != 5)
		return count(COUNT_unsupported, DROP);
	if (udp)
		return hide_udp(skb, &head, &server, now->mtu);
	return hide_error(skb, &head, &inner, &server);
}

static __always_inline int restore_udp(struct __sk_buff *skb, const struct head6 *old)
{
	__u32 size = bpf_ntohs(old->ip.payload_len);
	struct ends ends = { .server_port = old->udp.source };
	struct source source = { .port = old->udp.dest };
	const struct border_server *server;
	struct head4 new;

	if (!old->udp.check || !is_sound_udp(skb, &old->udp, size) ||
	    size > 0xffff - sizeof(new.ip))
		return count(COUNT_malformed, DROP);
	__builtin_memcpy(source.address, WORDS(old->ip.daddr), 16);
	if (!reveal(&source, WORDS(old->ip.saddr), &ends))
		return count(COUNT_forged, DROP);

	/* A server remembers a path's MTU by the address, so it learns only if that is held. */
	server = size > IPV6_MTU_MIN - sizeof(old->ip) ? listed_server(ends.server) : NULL;
	build4(&new.ip, IPPROTO_UDP, size, ends.server, ends.client,
	       old->ip.priority << 4 | old->ip.flow_lbl[0] >> 4,
	       source.address[3] + counted(COUNT_restored), !server || !server->hold_ns);
	new.udp = (struct udphdr){ ends.server_port, ends.client_port, old->udp.len };
	if (!amend(skb, ETH_HLEN + sizeof(old->ip), &old->udp, &new.udp, sum_of(&old->ip.saddr, 32),
		   sum_of(&new.ip.saddr, 8)) ||
	    !convert(skb, bpf_htons(ETH_P_IP), &new, sizeof(new)))
		return count(COUNT_failed, DROP);
	return count(COUNT_restored, PASS);
}

/* On what arrives from outside. */
SEC("tc")
int inbound(struct __sk_buff *skb)
{
	struct head6 head;
	__u32 size;

	/* What is too short to be a reply is left to the kernel. */
	if (skb->protocol != bpf_htons(ETH_P_IPV6) || !load(skb, &head, sizeof(head)) ||
	    !in_prefix(WORDS(head.ip.daddr)))
		return PASS;
	size = bpf_ntohs(head.ip.payload_len);
	if (head.ip.version != 6 || size < sizeof(head.udp) ||
	    ETH_HLEN + sizeof(head.ip) + size > skb->len)
		return count(COUNT_malformed, DROP);
	/* Still IPv6, it can go no further, and the kernel says so at its own rate. */
	if (head.ip.hop_limit <= 1)
		return count(COUNT_expired, PASS);
	if (head.ip.nexthdr == IPPROTO_UDP)
		return restore_udp(skb, &head);
	if (head.ip.nexthdr == IPPROTO_ICMPV6)
		return restore_error(skb, &head);
	return count(head.ip.nexthdr == IPPROTO_FRAGMENT ? COUNT_fragments : COUNT_unsupported,
		     DROP);
}

/* On what leaves by an uplink. When this router can't deliver a reply, its own ICMP error quotes
 * the client's real address, and has crossed no inside interface.
 */
SEC("tc")
int guard(struct __sk_buff *skb)
{
	struct border_server server;
	struct head4 head, inner;

	if (skb->protocol != bpf_htons(ETH_P_IP) || !load4(skb, &head))
		return PASS;
	if (head.ip.protocol == IPPROTO_UDP && number_of(head.ip.saddr) >= 0 &&
	    find_server(head.ip.daddr, &server) == MAPPED)
		return count(COUNT_bypassed, DROP);
	if (!quotes_udp(skb, &head.ip, &inner) || number_of(inner.ip.daddr) < 0 ||
	    find_server(head.ip.daddr, &server) != MAPPED)
		return PASS;
	if (head.ip.ihl != 5)
		return count(COUNT_unsupported, DROP);
	if (hide_error(skb, &head, &inner, &server) == DROP)
		return DROP;
	return bpf_redirect_neigh(skb->ifindex, NULL, 0, 0);
}
