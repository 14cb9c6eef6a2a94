/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The local port: a proxy to the invitation's sites, which also serves the client's own pages. */
#ifndef CLIENT_PROXY_H
#define CLIENT_PROXY_H

#include "invitation.h"
#include "system.h"

void proxy_start(uv_os_sock_t listener, const struct invitation *invitation);

#endif
