// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * PKCS#11 2.40: one slot, whose token `pacer` is read-only and can only sign. It needs no PIN,
 * since the stores know their clients by user.
 */
#include <limits.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "module.h"

#define SLOT 1
#define SESSIONS_MAX 1024
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static struct session {
	bool open;
	CK_OBJECT_HANDLE key; /* between C_SignInit and C_Sign */
	CK_MECHANISM_TYPE mechanism;
	CK_ULONG salt;
	EVP_MD_CTX *hash;	 /* if the mechanism hashes its input */
	CK_OBJECT_HANDLE *found; /* between C_FindObjectsInit and C_FindObjectsFinal */
	size_t found_count, found_next;
} sessions[SESSIONS_MAX];
/* Guards the objects, and `open`. The rest of a session belongs to the one thread that uses it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char folder[256];

/* Version 1.0 of OpenSSL's PKCS#11 provider can sign with PSS only if the token does the hashing.
 */
static const CK_MECHANISM_TYPE mechanisms[] = {
	CKM_ECDSA,
	CKM_RSA_PKCS,
	CKM_RSA_PKCS_PSS,
	CKM_SHA256_RSA_PKCS_PSS,
	CKM_SHA384_RSA_PKCS_PSS,
	CKM_SHA512_RSA_PKCS_PSS,
};

/* Only what TLS uses: one SHA-2 hash throughout, and a salt of its length. */
static const struct pss {
	CK_RSA_PKCS_PSS_PARAMS parameters;
	CK_MECHANISM_TYPE hashing;
	const EVP_MD *(*hash)(void);
} kinds_of_pss[] = {
	{ { CKM_SHA256, CKG_MGF1_SHA256, 32 }, CKM_SHA256_RSA_PKCS_PSS, EVP_sha256 },
	{ { CKM_SHA384, CKG_MGF1_SHA384, 48 }, CKM_SHA384_RSA_PKCS_PSS, EVP_sha384 },
	{ { CKM_SHA512, CKG_MGF1_SHA512, 64 }, CKM_SHA512_RSA_PKCS_PSS, EVP_sha512 },
};

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* The environment is read only now, since nginx clears that of its workers. */
__attribute__((constructor)) static void set_up(void)
{
	const char *chosen = secure_getenv("PACER_KEYS_DIR");

	(void)snprintf(folder, sizeof(folder), "%s", chosen ? chosen : "/run/pacer-keys");
	pthread_atfork(take_lock, drop_lock, drop_lock);
}

static struct session *session_of(CK_SESSION_HANDLE handle)
{
	return handle - 1 < SESSIONS_MAX && sessions[handle - 1].open ? &sessions[handle - 1]
								      : NULL;
}

static void pad(CK_UTF8CHAR *field, size_t size, const char *text)
{
	for (size_t i = 0; i < size; i++)
		field[i] = *text ? *text++ : ' ';
}
#define PAD(field, text) pad(field, sizeof(field), text)

/* PKCS#11's way to return a list: with no room given, only its length. */
static CK_RV give(const void *items, size_t size, CK_ULONG count, void *room, CK_ULONG *room_count)
{
	bool fits = *room_count >= count;

	*room_count = count;
	if (room && fits)
		memcpy(room, items, size * count);
	return room && !fits ? CKR_BUFFER_TOO_SMALL : CKR_OK;
}

static CK_RV initialize(void *arguments)
{
	return CKR_OK;
}

static CK_RV get_info(CK_INFO *info)
{
	*info = (CK_INFO){ .cryptokiVersion = { 2, 40 }, .libraryVersion = { KS_VERSION, 0 } };
	PAD(info->manufacturerID, "Pacer");
	PAD(info->libraryDescription, "Keys leased from a key centre");
	return CKR_OK;
}

static CK_RV get_slot_list(CK_BBOOL present, CK_SLOT_ID *slots, CK_ULONG *count)
{
	return give(&(CK_SLOT_ID){ SLOT }, sizeof(*slots), 1, slots, count);
}

static CK_RV get_slot_info(CK_SLOT_ID slot, CK_SLOT_INFO *info)
{
	*info = (CK_SLOT_INFO){ .flags = CKF_TOKEN_PRESENT };
	PAD(info->slotDescription, "Pacer node");
	PAD(info->manufacturerID, "Pacer");
	return slot == SLOT ? CKR_OK : CKR_SLOT_ID_INVALID;
}

static CK_RV get_token_info(CK_SLOT_ID slot, CK_TOKEN_INFO *info)
{
	*info = (CK_TOKEN_INFO){
		.flags = CKF_TOKEN_INITIALIZED | CKF_WRITE_PROTECTED,
		.ulMaxSessionCount = SESSIONS_MAX,
	};
	PAD(info->label, "pacer");
	PAD(info->manufacturerID, "Pacer");
	PAD(info->model, "node");
	PAD(info->serialNumber, "1");
	PAD(info->utcTime, "");
	return slot == SLOT ? CKR_OK : CKR_SLOT_ID_INVALID;
}

static CK_RV get_mechanism_list(CK_SLOT_ID slot, CK_MECHANISM_TYPE *list, CK_ULONG *count)
{
	return give(mechanisms, sizeof(*list), COUNT(mechanisms), list, count);
}

static CK_RV get_mechanism_info(CK_SLOT_ID slot, CK_MECHANISM_TYPE type, CK_MECHANISM_INFO *info)
{
	*info = type == CKM_ECDSA ? (CK_MECHANISM_INFO){ 256, 384, CKF_SIGN }
				  : (CK_MECHANISM_INFO){ 2048, 4096, CKF_SIGN };
	for (size_t i = 0; i < COUNT(mechanisms); i++)
		if (mechanisms[i] == type)
			return CKR_OK;
	return CKR_MECHANISM_INVALID;
}

static CK_RV open_session(CK_SLOT_ID slot, CK_FLAGS flags, void *application, CK_NOTIFY notify,
			  CK_SESSION_HANDLE *handle)
{
	size_t i = 0;

	if (slot != SLOT)
		return CKR_SLOT_ID_INVALID;
	take_lock();
	while (i < SESSIONS_MAX && sessions[i].open)
		i++;
	if (i < SESSIONS_MAX) {
		sessions[i].open = true;
		*handle = i + 1;
	}
	drop_lock();
	return i < SESSIONS_MAX ? CKR_OK : CKR_SESSION_COUNT;
}

static CK_RV close_session(CK_SESSION_HANDLE handle)
{
	struct session *session;

	take_lock();
	session = session_of(handle);
	if (session) {
		free(session->found);
		EVP_MD_CTX_free(session->hash);
		*session = (struct session){ 0 };
	}
	drop_lock();
	return session ? CKR_OK : CKR_SESSION_HANDLE_INVALID;
}

static CK_RV close_all_sessions(CK_SLOT_ID slot)
{
	for (CK_SESSION_HANDLE handle = 1; handle <= SESSIONS_MAX; handle++)
		close_session(handle);
	return CKR_OK;
}

static CK_RV finalize(void *reserved)
{
	return close_all_sessions(SLOT);
}

static CK_RV get_session_info(CK_SESSION_HANDLE handle, CK_SESSION_INFO *info)
{
	*info = (CK_SESSION_INFO){ SLOT, CKS_RO_USER_FUNCTIONS, CKF_SERIAL_SESSION, 0 };
	return session_of(handle) ? CKR_OK : CKR_SESSION_HANDLE_INVALID;
}

static CK_RV login(CK_SESSION_HANDLE handle, CK_USER_TYPE user, CK_UTF8CHAR *pin, CK_ULONG length)
{
	return CKR_OK;
}

static CK_RV logout(CK_SESSION_HANDLE handle)
{
	return CKR_OK;
}

static CK_RV get_attribute_value(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE object,
				 CK_ATTRIBUTE *wanted, CK_ULONG count)
{
	CK_RV status = CKR_OK;

	take_lock();
	for (CK_ATTRIBUTE *each = wanted; each < wanted + count; each++) {
		CK_ULONG length;
		const void *value = ks_attribute(object, each->type, &length);
		CK_RV one = value ? give(value, 1, length, each->pValue, &each->ulValueLen)
				  : CKR_ATTRIBUTE_TYPE_INVALID;

		if (one != CKR_OK) {
			each->ulValueLen = CK_UNAVAILABLE_INFORMATION;
			status = one;
		}
	}
	if (!ks_object_exists(object))
		status = CKR_OBJECT_HANDLE_INVALID;
	drop_lock();
	return status;
}

static CK_RV find_objects_init(CK_SESSION_HANDLE handle, CK_ATTRIBUTE *wanted, CK_ULONG count)
{
	struct session *session = session_of(handle);

	if (!session)
		return CKR_SESSION_HANDLE_INVALID;
	if (session->found)
		return CKR_OPERATION_ACTIVE;
	take_lock();
	ks_objects_refresh(folder);
	session->found_count = ks_objects_find(wanted, count, &session->found);
	session->found_next = 0;
	drop_lock();
	return session->found ? CKR_OK : CKR_HOST_MEMORY;
}

static CK_RV find_objects(CK_SESSION_HANDLE handle, CK_OBJECT_HANDLE *objects, CK_ULONG room,
			  CK_ULONG *count)
{
	struct session *session = session_of(handle);

	if (!session || !session->found)
		return session ? CKR_OPERATION_NOT_INITIALIZED : CKR_SESSION_HANDLE_INVALID;
	for (*count = 0; *count < room && session->found_next < session->found_count;)
		objects[(*count)++] = session->found[session->found_next++];
	return CKR_OK;
}

static CK_RV find_objects_final(CK_SESSION_HANDLE handle)
{
	struct session *session = session_of(handle);

	if (!session)
		return CKR_SESSION_HANDLE_INVALID;
	free(session->found);
	session->found = NULL;
	return CKR_OK;
}

static CK_RV begin_pss(struct session *session, const CK_MECHANISM *mechanism)
{
	if (!mechanism->pParameter || mechanism->ulParameterLen != sizeof(CK_RSA_PKCS_PSS_PARAMS))
		return CKR_MECHANISM_PARAM_INVALID;
	for (const struct pss *pss = kinds_of_pss; pss < kinds_of_pss + COUNT(kinds_of_pss);
	     pss++) {
		if (memcmp(mechanism->pParameter, &pss->parameters, sizeof(pss->parameters)) != 0)
			continue;
		session->mechanism = CKM_RSA_PKCS_PSS;
		session->salt = pss->parameters.sLen;
		if (mechanism->mechanism == CKM_RSA_PKCS_PSS)
			return CKR_OK;
		if (mechanism->mechanism != pss->hashing)
			break;
		session->hash = EVP_MD_CTX_new();
		return session->hash && EVP_DigestInit(session->hash, pss->hash())
			       ? CKR_OK
			       : CKR_HOST_MEMORY;
	}
	return CKR_MECHANISM_PARAM_INVALID;
}

static CK_RV sign_init(CK_SESSION_HANDLE handle, CK_MECHANISM *mechanism, CK_OBJECT_HANDLE key)
{
	struct session *session = session_of(handle);
	CK_MECHANISM_INFO info;
	CK_RV status;

	if (!session)
		return CKR_SESSION_HANDLE_INVALID;
	EVP_MD_CTX_free(session->hash);
	session->hash = NULL;
	session->key = CK_INVALID_HANDLE;
	session->salt = 0;
	if (!mechanism)
		return CKR_OK; /* cancels */
	session->mechanism = mechanism->mechanism;
	status = get_mechanism_info(SLOT, session->mechanism, &info);
	if (status == CKR_OK && session->mechanism != CKM_ECDSA &&
	    session->mechanism != CKM_RSA_PKCS)
		status = begin_pss(session, mechanism);
	if (status == CKR_OK)
		session->key = key;
	return status;
}

static CK_RV sign_update(CK_SESSION_HANDLE handle, CK_BYTE *part, CK_ULONG length)
{
	struct session *session = session_of(handle);

	if (!session || !session->key || !session->hash)
		return session ? CKR_OPERATION_NOT_INITIALIZED : CKR_SESSION_HANDLE_INVALID;
	return EVP_DigestUpdate(session->hash, part, length) ? CKR_OK : CKR_FUNCTION_FAILED;
}

/* Where a private key is kept, what it is called there, and how long its signatures are. */
static bool locate(CK_OBJECT_HANDLE key, char *path, uint8_t *id, CK_ULONG *bytes)
{
	CK_ULONG name_length, id_length, bytes_length;
	const void *name, *its_id, *its_bytes;

	take_lock();
	name = ks_attribute(key, KS_CKA_SOCKET, &name_length);
	its_id = ks_attribute(key, CKA_ID, &id_length);
	its_bytes = ks_attribute(key, KS_CKA_SIGNATURE_BYTES, &bytes_length);
	drop_lock();
	if (!name || !its_id || id_length != KS_ID_BYTES || !its_bytes ||
	    bytes_length != sizeof(*bytes))
		return false;
	(void)snprintf(path, PATH_MAX, "%s/%.*s", folder, (int)name_length, (const char *)name);
	memcpy(id, its_id, KS_ID_BYTES);
	memcpy(bytes, its_bytes, sizeof(*bytes));
	return true;
}

static CK_RV sign(CK_SESSION_HANDLE handle, CK_BYTE *input, CK_ULONG length, CK_BYTE *signature,
		  CK_ULONG *room)
{
	struct session *session = session_of(handle);
	struct ks_request request = { .version = KS_VERSION, .length = length };
	char path[PATH_MAX];
	CK_ULONG bytes;

	if (!session || !session->key)
		return session ? CKR_OPERATION_NOT_INITIALIZED : CKR_SESSION_HANDLE_INVALID;
	if (!locate(session->key, path, request.id, &bytes))
		return CKR_KEY_HANDLE_INVALID;
	if (!signature || *room < bytes) {
		*room = bytes;
		return signature ? CKR_BUFFER_TOO_SMALL : CKR_OK;
	}
	session->key = CK_INVALID_HANDLE;
	if (session->hash) {
		if (!EVP_DigestUpdate(session->hash, input, length) ||
		    !EVP_DigestFinal(session->hash, request.input, &request.length))
			return CKR_FUNCTION_FAILED;
	} else if (!length || length > KS_INPUT_MAX || (session->salt && length != session->salt)) {
		return CKR_DATA_LEN_RANGE;
	} else {
		memcpy(request.input, input, length);
	}
	request.mechanism = session->mechanism;
	*room = bytes;
	return ks_call(path, &request, signature, bytes);
}

static CK_RV sign_final(CK_SESSION_HANDLE handle, CK_BYTE *signature, CK_ULONG *room)
{
	return sign(handle, NULL, 0, signature, room);
}

/* It stands in for functions of any arguments, which every ABI of Linux allows. */
static CK_RV unsupported(void)
{
	return CKR_FUNCTION_NOT_SUPPORTED;
}
#define UNSUPPORTED ((void *)unsupported)

__attribute__((visibility("default"))) CK_RV C_GetFunctionList(CK_FUNCTION_LIST **list)
{
	static CK_FUNCTION_LIST functions = {
		.version = { 2, 40 },
		.C_GetFunctionList = C_GetFunctionList,
		.C_Initialize = initialize,
		.C_Finalize = finalize,
		.C_GetInfo = get_info,
		.C_GetSlotList = get_slot_list,
		.C_GetSlotInfo = get_slot_info,
		.C_GetTokenInfo = get_token_info,
		.C_GetMechanismList = get_mechanism_list,
		.C_GetMechanismInfo = get_mechanism_info,
		.C_OpenSession = open_session,
		.C_CloseSession = close_session,
		.C_CloseAllSessions = close_all_sessions,
		.C_GetSessionInfo = get_session_info,
		.C_Login = login,
		.C_Logout = logout,
		.C_GetAttributeValue = get_attribute_value,
		.C_FindObjectsInit = find_objects_init,
		.C_FindObjects = find_objects,
		.C_FindObjectsFinal = find_objects_final,
		.C_SignInit = sign_init,
		.C_Sign = sign,
		.C_SignUpdate = sign_update,
		.C_SignFinal = sign_final,
		.C_WaitForSlotEvent = UNSUPPORTED,
		.C_InitToken = UNSUPPORTED,
		.C_InitPIN = UNSUPPORTED,
		.C_SetPIN = UNSUPPORTED,
		.C_GetOperationState = UNSUPPORTED,
		.C_SetOperationState = UNSUPPORTED,
		.C_CreateObject = UNSUPPORTED,
		.C_CopyObject = UNSUPPORTED,
		.C_DestroyObject = UNSUPPORTED,
		.C_GetObjectSize = UNSUPPORTED,
		.C_SetAttributeValue = UNSUPPORTED,
		.C_EncryptInit = UNSUPPORTED,
		.C_Encrypt = UNSUPPORTED,
		.C_EncryptUpdate = UNSUPPORTED,
		.C_EncryptFinal = UNSUPPORTED,
		.C_DecryptInit = UNSUPPORTED,
		.C_Decrypt = UNSUPPORTED,
		.C_DecryptUpdate = UNSUPPORTED,
		.C_DecryptFinal = UNSUPPORTED,
		.C_DigestInit = UNSUPPORTED,
		.C_Digest = UNSUPPORTED,
		.C_DigestUpdate = UNSUPPORTED,
		.C_DigestKey = UNSUPPORTED,
		.C_DigestFinal = UNSUPPORTED,
		.C_SignRecoverInit = UNSUPPORTED,
		.C_SignRecover = UNSUPPORTED,
		.C_VerifyInit = UNSUPPORTED,
		.C_Verify = UNSUPPORTED,
		.C_VerifyUpdate = UNSUPPORTED,
		.C_VerifyFinal = UNSUPPORTED,
		.C_VerifyRecoverInit = UNSUPPORTED,
		.C_VerifyRecover = UNSUPPORTED,
		.C_DigestEncryptUpdate = UNSUPPORTED,
		.C_DecryptDigestUpdate = UNSUPPORTED,
		.C_SignEncryptUpdate = UNSUPPORTED,
		.C_DecryptVerifyUpdate = UNSUPPORTED,
		.C_GenerateKey = UNSUPPORTED,
		.C_GenerateKeyPair = UNSUPPORTED,
		.C_WrapKey = UNSUPPORTED,
		.C_UnwrapKey = UNSUPPORTED,
		.C_DeriveKey = UNSUPPORTED,
		.C_SeedRandom = UNSUPPORTED,
		.C_GenerateRandom = UNSUPPORTED,
		.C_GetFunctionStatus = UNSUPPORTED,
		.C_CancelFunction = UNSUPPORTED,
	};

	*list = &functions;
	return CKR_OK;
}
