// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The process store: holds keys until their leases end, and signs with them for local servers.
 *
 * The node's agent starts it, with the control socket as its standard input. It ends when that
 * closes. It parses nothing from a client but one struct of fixed size.
 */
#include <err.h>
#include <malloc.h>
#include <openssl/err.h>
#include <openssl/x509.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "store.h"

#define KEYS_MAX 2048
#define USERS_MAX 64
#define CLIENTS_MAX 1000
#define STACK_BYTES (256 << 10)
#define TAG_BYTES 16
#define SWEEP_MS 500

static struct entry {
	uint8_t id[KS_ID_BYTES];
	uint64_t deadline;
	union ks_key key;
} entries[KEYS_MAX];
static size_t entry_count;
/* Guards the entries. Only the main thread writes, so it reads without the lock. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static const struct ks_signer *signer;
static uid_t users[USERS_MAX];
static size_t user_count;
static atomic_int clients;

/* It runs on while the host sleeps, and nobody can set it. */
static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static struct entry *find(const uint8_t *id)
{
	for (size_t i = 0; i < entry_count; i++)
		if (!memcmp(entries[i].id, id, KS_ID_BYTES))
			return &entries[i];
	return NULL;
}

static CK_RV sign(struct ks_request *request, uint8_t *signature, size_t *length)
{
	CK_RV status = CKR_KEY_FUNCTION_NOT_PERMITTED;
	struct entry *entry;

	if (request->version != KS_VERSION || request->length > KS_INPUT_MAX ||
	    (request->mechanism != CKM_ECDSA && request->mechanism != CKM_RSA_PKCS &&
	     request->mechanism != CKM_RSA_PKCS_PSS))
		return CKR_ARGUMENTS_BAD;
	pthread_rwlock_rdlock(&lock);
	entry = find(request->id);
	if (entry && now() < entry->deadline)
		status = signer->sign(entry->key, request, signature, length);
	pthread_rwlock_unlock(&lock);
	return status;
}

static void *serve(void *argument)
{
	int client = (int)(intptr_t)argument;
	struct ks_request request;
	struct ks_reply reply;

	while (recv(client, &request, sizeof(request), MSG_TRUNC) == sizeof(request)) {
		size_t length = sizeof(reply.signature);

		reply.status = sign(&request, reply.signature, &length);
		if (reply.status != CKR_OK) {
			length = 0;
			ERR_clear_error();
		}
		if (send(client, &reply, sizeof(reply.status) + length, MSG_NOSIGNAL) < 0)
			break;
	}
	signer->leave();
	close(client);
	clients--;
	return NULL;
}

static bool is_allowed(int client)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return false;
	for (size_t i = 0; i < user_count; i++)
		if (users[i] == peer.uid)
			return true;
	return false;
}

static void admit(int listener, const pthread_attr_t *attributes)
{
	int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	pthread_t thread;

	if (client < 0)
		return;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	void *argument = (void *)(intptr_t)client;
	if (++clients > CLIENTS_MAX || !is_allowed(client) ||
	    pthread_create(&thread, attributes, serve, argument)) {
		close(client);
		clients--;
	}
}

static EVP_PKEY *unseal(struct ks_command *command, int length)
{
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	uint8_t *text = command->sealed;
	const uint8_t *der = text;
	int done;
	bool whole = cipher && length > 0 &&
		     EVP_DecryptInit(cipher, EVP_aes_256_gcm(), command->key, command->nonce) &&
		     EVP_DecryptUpdate(cipher, text, &done, text, length) &&
		     EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, text + length) &&
		     EVP_DecryptFinal(cipher, text + length, &done);

	EVP_CIPHER_CTX_free(cipher);
	return whole ? d2i_AutoPrivateKey(NULL, &der, length) : NULL;
}

static CK_RV load(struct ks_command *command, ssize_t size)
{
	struct entry entry = { .deadline = command->deadline };
	EVP_PKEY *pkey;
	CK_RV status;

	if (entry_count == KEYS_MAX)
		return CKR_DEVICE_MEMORY;
	pkey = unseal(command, (int)size - (int)offsetof(struct ks_command, sealed) - TAG_BYTES);
	status = pkey ? signer->load(pkey, &entry.key) : CKR_WRAPPED_KEY_INVALID;
	EVP_PKEY_free(pkey);
	memcpy(entry.id, command->id, KS_ID_BYTES);
	if (status == CKR_OK) {
		pthread_rwlock_wrlock(&lock);
		entries[entry_count++] = entry;
		pthread_rwlock_unlock(&lock);
	}
	return status;
}

static void erase_expired(void)
{
	uint64_t time = now();

	for (size_t i = entry_count; i--;) {
		if (time < entries[i].deadline)
			continue;
		pthread_rwlock_wrlock(&lock);
		signer->erase(entries[i].key);
		entries[i] = entries[--entry_count];
		pthread_rwlock_unlock(&lock);
	}
}

/* Returns whether the command was KS_START. */
static bool obey(void)
{
	struct ks_command command = { 0 };
	ssize_t size = recv(STDIN_FILENO, &command, sizeof(command), 0);
	uint32_t operation = command.operation, status = CKR_OK;
	struct entry *entry = find(command.id);

	if (size <= 0)
		_exit(0); /* exit() would take OpenSSL from under the clients' threads */
	if (entry) {
		pthread_rwlock_wrlock(&lock);
		entry->deadline = command.deadline;
		pthread_rwlock_unlock(&lock);
	} else if (operation == KS_LOAD) {
		status = load(&command, size);
	} else if (operation == KS_LEASE) {
		status = CKR_KEY_HANDLE_INVALID;
	}
	OPENSSL_cleanse(&command, sizeof(command));
	erase_expired();
	(void)send(STDIN_FILENO, &status, sizeof(status), MSG_NOSIGNAL);
	return operation == KS_START;
}

/* Every block that OpenSSL frees is wiped, since its decoders leave copies of a key behind. */
static void *allocate(size_t size, const char *file, int line)
{
	return malloc(size);
}

static void release(void *block, const char *file, int line)
{
	if (block)
		explicit_bzero(block, malloc_usable_size(block));
	free(block);
}

static void *reallocate(void *block, size_t size, const char *file, int line)
{
	size_t had = malloc_usable_size(block);
	void *moved = malloc(size);

	if (moved && block) {
		memcpy(moved, block, had < size ? had : size);
		release(block, file, line);
	}
	return moved;
}

int main(int argc, char **argv)
{
	const char *provider = NULL, *module = NULL, *label = "", *pin_file = "";
	struct pollfd waits[] = { { STDIN_FILENO, POLLIN, 0 }, { -1, POLLIN, 0 } };
	bool allow_swap = false;
	pthread_attr_t attributes;
	int listener = -1;

	for (int option; (option = getopt(argc, argv, "f:u:sp:m:l:n:")) != -1;) {
		if (option == 'f')
			listener = (int)strtol(optarg, NULL, 10);
		else if (option == 'u' && user_count < USERS_MAX)
			users[user_count++] = strtoul(optarg, NULL, 10);
		else if (option == 's')
			allow_swap = true;
		else if (option == 'p')
			provider = optarg;
		else if (option == 'm')
			module = optarg;
		else if (option == 'l')
			label = optarg;
		else if (option == 'n')
			pin_file = optarg;
		else
			errx(2, "a bad option, or more than %d users", USERS_MAX);
	}
	if (listener < 0)
		errx(2, "only `pacer keys node` starts this program");
	if (prctl(PR_SET_DUMPABLE, 0) || !CRYPTO_set_mem_functions(allocate, reallocate, release))
		errx(1, "can't protect memory");
	if (!allow_swap && mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT))
		err(1, "can't lock memory");
	signer = module ? ks_token(module, label, pin_file) : ks_openssl(provider);

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	for (;;) {
		if (poll(waits, 2, SWEEP_MS) > 0) {
			if (waits[1].revents)
				admit(listener, &attributes);
			if (waits[0].revents && obey())
				waits[1].fd = listener;
		}
		erase_expired();
	}
}
