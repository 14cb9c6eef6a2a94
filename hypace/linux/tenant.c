// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tenant.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util.h"

#include <pacer/ring.h>

const struct hp_cipher *hd_cipher;
int hd_key_file = -1;

static void export_key(void *context, uint32_t spi, const uint8_t *key)
{
	char hex[2 * (PACER_KEY_BYTES + HP_SALT_BYTES) + 1];

	for (size_t i = 0; i < PACER_KEY_BYTES + HP_SALT_BYTES; i++)
		snprintf(hex + 2 * i, 3, "%02x", key[i]);
	for (int version = 4; version <= 6; version += 2)
		dprintf(hd_key_file,
			"\"IPv%d\",\"*\",\"*\",\"0x%08x\",\"AES-GCM with 16 octet ICV [RFC4106]\","
			"\"0x%s\",\"NULL\",\"\"\n",
			version, spi, hex);
}

static bool is_gpace_node(const struct stat *status)
{
	char ours[32], theirs[32] = "";
	FILE *file = fopen("/sys/class/misc/" PACER_LINK_DEVICE "/dev", "re");

	if (!file)
		return false;
	if (!fgets(theirs, sizeof(theirs), file))
		theirs[0] = 0;
	fclose(file);
	snprintf(ours, sizeof(ours), "%u:%u\n", major(status->st_rdev), minor(status->st_rdev));
	return !strcmp(ours, theirs);
}

/*
 * Touching the region must never raise SIGBUS, or wait for a server of the tenant's choosing. A
 * file can shrink or lie on FUSE, and a hole in huge pages may find no page to fill it.
 */
static bool is_safe_to_map(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct statfs system;
	struct stat status;

	if (fstat(fd, &status))
		return false;
	if (S_ISCHR(status.st_mode))
		return is_gpace_node(&status);
	return seals >= 0 && (seals & F_SEAL_SHRINK) && !fstatfs(fd, &system) &&
	       system.f_type == TMPFS_MAGIC && (size_t)status.st_size >= size;
}

static int map_region(struct hd_tenant *tenant, int fd)
{
	size_t size = pacer_region_size(&tenant->limits);
	void *region;

	if (!is_safe_to_map(fd, size))
		return EBADF;
	region = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (region == MAP_FAILED)
		return errno;
	madvise(region, size, MADV_DONTDUMP);
	mlock2(region, size, MLOCK_ONFAULT);
	tenant->region = region;
	return 0;
}

int hd_tenant_init(struct hd_tenant *tenant, const struct pacer_limits *limits, int region_fd,
		   const struct hp_timing *timing, int *bell)
{
	struct hp_host host = {
		.cipher = hd_cipher,
		.epoch_ns = timing->epoch_ns,
		.origin_ns = hd_read_clock(CLOCK_REALTIME) - (hd_now() - timing->origin_ns),
		.export_key = hd_key_file >= 0 ? export_key : NULL,
	};
	int error, pair[2];

	*tenant = (struct hd_tenant){ .limits = *limits, .bell = -1 };
	error = map_region(tenant, region_fd);
	if (error)
		return error;
	tenant->memory = hd_map(hp_size(limits, host.cipher));
	if (!tenant->memory || !hd_batch_init(&tenant->batch, limits) ||
	    getentropy(host.seed, sizeof(host.seed)) ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return errno;

	/* Nothing may come back, and unread rings need not pile up. */
	shutdown(pair[0], SHUT_RD);
	setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	tenant->bell = pair[0];
	*bell = pair[1];
	tenant->engine = hp_create(tenant->memory, tenant->region, limits, &host);
	explicit_bzero(host.seed, sizeof(host.seed));
	return 0;
}

void hd_tenant_free(struct hd_tenant *tenant)
{
	if (tenant->engine)
		hp_destroy(tenant->engine);
	for (int i = 0; i < PACER_ENDPOINTS_MAX; i++)
		hd_endpoint_close(tenant->endpoints[i]);
	hd_batch_free(&tenant->batch);
	hd_unmap(tenant->memory, hp_size(&tenant->limits, hd_cipher));
	hd_unmap(tenant->region, pacer_region_size(&tenant->limits));
	if (tenant->bell >= 0)
		close(tenant->bell);
}

uint64_t hd_tenant_arrival(const struct hd_tenant *tenant)
{
	uint64_t first = HP_NEVER;

	for (int i = 0; i < PACER_ENDPOINTS_MAX; i++)
		first = hp_min(first, hd_endpoint_arrival(tenant->endpoints[i]));
	return first;
}

/* Endpoints take turns, a train each, so that a flood on one port leaves the others their share. */
bool hd_tenant_receive(struct hd_tenant *tenant, uint64_t epoch, uint64_t ns)
{
	struct hd_endpoint *turns[PACER_ENDPOINTS_MAX];
	uint32_t budget = hd_receive_budget(&tenant->limits);
	unsigned int count = 0;

	for (unsigned int i = 0; i < PACER_ENDPOINTS_MAX; i++) {
		turns[count] =
			tenant->endpoints[(tenant->first_endpoint + i) % PACER_ENDPOINTS_MAX];
		count += turns[count] != NULL;
	}
	for (unsigned int turn = 0, idle = 0; idle < count; turn = (turn + 1) % count) {
		if (hd_endpoint_arrival(turns[turn]) >= ns) {
			idle++;
		} else if (tenant->received >= budget) {
			tenant->first_endpoint = turns[turn]->index;
			return false;
		} else {
			tenant->received += hd_endpoint_deliver(turns[turn], tenant->engine, epoch);
			idle = 0;
		}
	}
	return true;
}

bool hd_tenant_prepare(struct hd_tenant *tenant, uint64_t epoch)
{
	struct hd_batch *batch = &tenant->batch;

	hd_batch_pack(batch, hp_prepare(tenant->engine, epoch, batch->packets, batch->buffer),
		      tenant->endpoints);
	tenant->received = 0;
	return batch->count;
}

void hd_tenant_finish(struct hd_tenant *tenant, uint64_t epoch)
{
	/* A full bell is already ringing. */
	if (hp_finish(tenant->engine, epoch))
		send(tenant->bell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}
