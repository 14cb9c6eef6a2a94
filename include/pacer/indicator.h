/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * How libpacer reaches gpaced, where there is no module.
 *
 * For each port that it has backends on, gpaced listens on an abstract AF_UNIX SOCK_SEQPACKET
 * socket, named by PACER_INDICATOR_PREFIX and then random characters, so that nobody can take the
 * name first. Anyone can make such a name, so a caller trusts only listeners that belong to the
 * user who owns the other end of its TCP connection. It sends a struct gpace_indicator, with the
 * socket as SCM_RIGHTS, and gets an int32_t: what GPACE_IOC_INDICATE returns, or minus its errno.
 */
#ifndef PACER_INDICATOR_H
#define PACER_INDICATOR_H

#include <pacer/ioctl.h>

/* A format, for the port. The name's leading NUL is not part of it. */
#define PACER_INDICATOR_PREFIX "gpace/%u/"

#endif
