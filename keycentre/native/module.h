/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Inside the PKCS#11 module, which web servers load. It holds no key. */
#ifndef KEYCENTRE_MODULE_H
#define KEYCENTRE_MODULE_H

#include <stdbool.h>
#include <stddef.h>

#include "protocol.h"

/*
 * objects.c: the agent's list. An object never changes or goes away, so a server's old handles
 * outlive any rotation or restart. The caller holds the module's lock.
 */
void ks_objects_refresh(const char *folder);
/* The value is not aligned. NULL if there is no such object or attribute. */
const void *ks_attribute(CK_OBJECT_HANDLE object, CK_ATTRIBUTE_TYPE type, CK_ULONG *length);
bool ks_object_exists(CK_OBJECT_HANDLE object);
/* Stores the handles in a new array, and returns their number. */
size_t ks_objects_find(const CK_ATTRIBUTE *wanted, CK_ULONG count, CK_OBJECT_HANDLE **found);

/* call.c: asks a store, over a kept connection or a new one. Any thread may call it. */
CK_RV ks_call(const char *path, const struct ks_request *request, uint8_t *signature,
	      size_t length);

#endif
