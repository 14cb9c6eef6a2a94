/* Maps servers between IPv4 and IPv6: by the table, or else by a NAT64 prefix (RFC 6052). */
#ifndef BORDER_SERVERS_H
#define BORDER_SERVERS_H

#include "maps.h"

enum destination {
	MAPPED,
	UNMAPPED,
	LOCAL
};

static __always_inline bool same6(const __be32 *a, const __be32 *b)
{
	return !((a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]));
}

static __always_inline __u32 range_of(const __be32 address[4])
{
	struct border_range key = { 128, { address[0], address[1], address[2], address[3] } };
	__u32 *kind = bpf_map_lookup_elem(&ranges, &key);

	return kind ? *kind : 0;
}

static __always_inline void embed(__be32 four, __be32 six[4])
{
	for (int i = 0; i < 16; i++)
		((__u8 *)six)[i] = settings.nat64[i];
	for (int i = 0; i < 4; i++)
		((__u8 *)six)[settings.nat64_at[i] & 15] = ((__u8 *)&four)[i];
}

static __always_inline const struct border_server *listed_server(__be32 four)
{
	return bpf_map_lookup_elem(&servers, &four);
}

static __always_inline enum destination find_server(__be32 four, struct border_server *server)
{
	const struct border_server *listed = listed_server(four);
	__u32 range;

	if (listed) {
		*server = *listed;
		return MAPPED;
	}
	range = range_of((__be32[]){ 0, 0, bpf_htonl(0xffff), four });
	if (range == BORDER_LOCAL)
		return LOCAL;
	if (range == BORDER_NO_NAT64 || !settings.nat64_at[0])
		return UNMAPPED;
	embed(four, server->address);
	server->hold_ns = 0;
	return MAPPED;
}

/* The IPv4 addresses that a server may have, or NULL. `room` may be used for the answer. */
static __always_inline const struct border_aliases *find_aliases(const __be32 six[4],
								 struct border_aliases *room)
{
	const struct border_aliases *listed = bpf_map_lookup_elem(&aliases, six);
	__be32 again[4];

	if (listed || !settings.nat64_at[0])
		return listed;
	*room = (struct border_aliases){};
	for (int i = 0; i < 4; i++)
		((__u8 *)room->address)[i] = ((const __u8 *)six)[settings.nat64_at[i] & 15];
	embed(room->address[0], again);
	return same6(six, again) ? room : NULL;
}

#endif
