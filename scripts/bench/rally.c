/* Sends one packet out and back through the border's programs, for as often as it is run. */
#include "../../border/bpf/border.c"

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 2);
	__type(key, __u32);
	__array(values, int(struct __sk_buff *));
} programs SEC(".maps") = { .values = { outbound, inbound } };

#define TURN(head)                                     \
	do {                                           \
		__auto_type source = (head)->ip.saddr; \
		__be16 port = (head)->udp.source;      \
                                                       \
		(head)->ip.saddr = (head)->ip.daddr;   \
		(head)->ip.daddr = source;             \
		(head)->udp.source = (head)->udp.dest; \
		(head)->udp.dest = port;               \
	} while (0)

/* What the kernel's own loop costs. */
SEC("tc")
int idle(struct __sk_buff *skb)
{
	return PASS;
}

/* Turning a packet round leaves its checksums right. */
SEC("tc")
int rally(struct __sk_buff *skb)
{
	struct head6 *six = header(skb, sizeof(*six));
	struct head4 *four = (struct head4 *)six;

	if (!six)
		return DROP;
	if (skb->protocol == bpf_htons(ETH_P_IP)) {
		TURN(four);
		bpf_tail_call_static(skb, &programs, 0);
	} else {
		TURN(six);
		bpf_tail_call_static(skb, &programs, 1);
	}
	return DROP;
}
