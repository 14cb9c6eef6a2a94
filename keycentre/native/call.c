// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Connections to the stores. A dead one is replaced, so servers outlive a store's restart. */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "module.h"

#define IDLE_MAX 64
#define WAIT_SECONDS 5
#define NEW_CONNECTIONS 2 /* the first may be to a store that is just dying */

static struct connection {
	int socket;
	struct sockaddr_un store;
} idle[IDLE_MAX];
static size_t idle_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* A child that shared its parent's connections would read the parent's replies. */
static void forget_connections(void)
{
	while (idle_count)
		close(idle[--idle_count].socket);
	drop_lock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(take_lock, drop_lock, forget_connections);
}

static bool take_idle(struct connection *connection)
{
	bool found = false;

	take_lock();
	for (size_t i = 0; i < idle_count && !found; i++) {
		found = !strcmp(idle[i].store.sun_path, connection->store.sun_path);
		if (found) {
			*connection = idle[i];
			idle[i] = idle[--idle_count];
		}
	}
	drop_lock();
	return found;
}

static void keep_idle(const struct connection *connection)
{
	take_lock();
	if (idle_count < IDLE_MAX)
		idle[idle_count++] = *connection;
	else
		close(connection->socket);
	drop_lock();
}

static bool dial(struct connection *connection)
{
	const struct timeval wait = { .tv_sec = WAIT_SECONDS };
	int made = connection->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	if (made < 0)
		return false;
	if (!setsockopt(made, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait)) &&
	    !setsockopt(made, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait)) &&
	    !TEMP_FAILURE_RETRY(connect(made, (struct sockaddr *)&connection->store,
					sizeof(connection->store))))
		return true;
	close(made);
	return false;
}

CK_RV ks_call(const char *path, const struct ks_request *request, uint8_t *signature, size_t length)
{
	struct connection connection = { .store.sun_family = AF_UNIX };
	int dialled = 0;

	if (strlen(path) >= sizeof(connection.store.sun_path))
		return CKR_DEVICE_ERROR;
	memcpy(connection.store.sun_path, path, strlen(path));
	while (take_idle(&connection) || (dialled++ < NEW_CONNECTIONS && dial(&connection))) {
		struct ks_reply reply;
		ssize_t size = send(connection.socket, request, sizeof(*request), MSG_NOSIGNAL);
		bool late;

		if (size > 0)
			size = TEMP_FAILURE_RETRY(
				recv(connection.socket, &reply, sizeof(reply), 0));
		if (size >= (ssize_t)sizeof(reply.status)) {
			keep_idle(&connection);
			if (reply.status != CKR_OK)
				return reply.status;
			if (size - sizeof(reply.status) != length)
				return CKR_DEVICE_ERROR;
			memcpy(signature, reply.signature, length);
			return CKR_OK;
		}
		late = size < 0 && errno == EAGAIN;
		close(connection.socket);
		if (late)
			break;
	}
	return CKR_DEVICE_ERROR;
}
