/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* A local UDP port for one of the server's UDP services. Each sender gets a flow. */
#ifndef CLIENT_DATAGRAMS_H
#define CLIENT_DATAGRAMS_H

#include "system.h"

void datagrams_start(uv_os_sock_t socket, uint8_t service);

#endif
