/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The device nodes of gpace.ko. */
#ifndef PACER_IOCTL_H
#define PACER_IOCTL_H

#include <linux/ioctl.h>
#include <pacer/guest.h>

/* For all users: holding a socket is the authority to indicate on it. */
#define GPACE_DEVICE "/dev/gpace"

/* Versions count from 0, so that a caller need set only fd and class_id. */
#define GPACE_INDICATOR_VERSION 0

/*
 * Class PACER_SIZE_CLASS + n, for n up to PACER_SIZE_MAX, is for a body of n bytes at the most.
 * GPace rounds such an indicator up to a size class that the schedule has, or down to its largest.
 */
#define PACER_SIZE_CLASS 4000000000u
#define PACER_SIZE_MAX 100000000u

struct gpace_indicator {
	int32_t fd; /* the server's end of a connection that came through a tunnel */
	uint32_t class_id;
	uint32_t version;
	uint32_t reserved; /* 0 */
};

/*
 * Chooses the class of the reply to what was last read from the socket. Returns 0, or
 * GPACE_UNDER_COVER where there are no exchanges: cover ignores the class, and a visit takes it.
 * It fails with:
 *
 *   EFAULT           a bad pointer
 *   EPROTONOSUPPORT  an unknown version
 *   EINVAL           reserved is not 0
 *   EBADF, ENOTSOCK  fd is not open, or not a socket
 *   ENOTCONN         the socket is in no tunnel
 *   ENOENT           the schedule lacks the class; counted, and the default class runs
 *   EALREADY         the exchange has had its indicator, or a later one has begun; counted
 */
#define GPACE_UNDER_COVER 1
#define GPACE_IOC_INDICATE _IOW(0xb8, 0x40, struct gpace_indicator)

/*
 * For root: opening it fails with EACCES, or without CAP_NET_ADMIN with EPERM. Each open file is
 * one tenant. It polls as POLLHUP once HyPace has gone, and closing it resets its flows.
 */
#define GPACE_CONTROL_DEVICE "/dev/gpace-control"

/* Fails with EFAULT or ENOMEM. All else, a wrong version too, is in the command's result. */
#define GPACE_IOC_COMMAND _IOWR(0xb8, 0x41, struct pacer_command)

/*
 * Makes a newly opened control node into a region, which hypaced can map, and which takes no
 * command. The kernel can't receive descriptors, so the controller takes the first two steps of
 * link.h itself, and then attaches another open node with fd, region_fd and bell_fd. It fails with
 * EFAULT, EPROTONOSUPPORT, EINVAL for limits out of range, ENOMEM, or EBUSY if the file is in use.
 */
#define GPACE_IOC_REGION _IOW(0xb8, 0x42, struct pacer_limits)

#endif
