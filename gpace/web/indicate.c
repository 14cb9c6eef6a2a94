// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "indicate.h"

#include <errno.h>
#include <time.h>

#define QUIET_SECONDS 60

struct warning {
	const char *text;
	time_t quiet_until;
};

static struct warning no_tunnel = {
	.text = "this request came through no tunnel, so its reply is not shaped",
};
static struct warning http2 = {
	.text = "HTTP/2 under exchanges shows sizes; turn it off, or give the tunnel cover",
};
static struct warning ignored = {
	.text = "an indicator was ignored; does the client send requests without awaiting replies?",
};
static struct warning unknown_class = {
	.text = "the tunnel's schedules lack this class; give it site.toml with `pacer reload`",
};
static struct warning failed = {
	.text = "an indicator did not reach GPace, so its reply may overflow; see `pacer status`",
};

static const char *warn(struct warning *warning)
{
	time_t until = __atomic_load_n(&warning->quiet_until, __ATOMIC_RELAXED);
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	if (now.tv_sec < until ||
	    !__atomic_compare_exchange_n(&warning->quiet_until, &until, now.tv_sec + QUIET_SECONDS,
					 false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
		return NULL;
	return warning->text;
}

bool gp_parse_class(const char *text, size_t length, uint32_t *class_id)
{
	uint64_t number = 0;
	size_t i;

	for (i = 0; i < length && number <= UINT32_MAX && text[i] >= '0' && text[i] <= '9'; i++)
		number = 10 * number + (text[i] - '0');
	*class_id = number;
	return length && i == length && number <= UINT32_MAX;
}

const char *gp_indicate_request(int socket, uint32_t class_id, bool multiplexed)
{
	switch (pacer_indicate(socket, class_id)) {
	case PACER_UNDER_COVER:
		return NULL;
	case PACER_NO_TUNNEL:
		return warn(&no_tunnel);
	case PACER_INDICATED:
		return multiplexed ? warn(&http2) : NULL;
	case PACER_IGNORED:
		return warn(multiplexed ? &http2 : &ignored);
	default:
		return warn(errno == ENOENT ? &unknown_class : &failed);
	}
}
