/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * gpaced: GPace as a process, for one tenant. One thread runs the core from one epoll loop, and
 * never waits for anything else. Functions that can fail return 0 or minus errno.
 */
#ifndef GPACED_H
#define GPACED_H

#include <stdint.h>
#include <sys/types.h>

#include "tenant.h"

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* NULL until a controller attaches one. */
extern struct gp_tenant *tenant;

void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool has_priority(void);

/* closer.c. It must start before any other thread. */
int closer_start(void);
void close_later(int fd);
/* While it is, no more descriptors may be taken from strangers. */
bool closer_is_behind(void);

/* loop.c */
struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t events);
	struct watch *next_resting;
};

uint64_t now_ns(void);
int loop_start(void);
int loop_add(struct watch *watch, uint32_t events);
void loop_change(struct watch *watch, uint32_t events);
/* Leaves the descriptor open. No event comes after it, so the watch may be freed. */
void loop_remove(struct watch *watch);
void loop_close(struct watch *watch);
void loop_stop(int status);
int loop_run(void);
/* Leaves a listener alone for a moment. One that can't be served would wake the loop for ever. */
void loop_rest(struct watch *listener);
/*
 * Returns a descriptor, -EAGAIN to be left until it is ready again, or why a caller was lost. With
 * `may_close`, a caller for whom there is no descriptor is turned away, and otherwise it waits.
 */
int loop_accept(struct watch *listener, bool may_close);

/* One message with the descriptors sent along, all of which the caller must close. */
#define MESSAGE_FDS_MAX 253
struct message_fds {
	unsigned int count;
	int fds[MESSAGE_FDS_MAX];
};

/* Returns the message's full length, or minus errno. */
ssize_t receive_with_fds(int socket, void *message, size_t size, struct message_fds *fds);

/* control.c */
int control_adopt(int fd);
int control_listen(const char *path);
/* Takes HyPace's answer to the oldest command that was passed on. */
void control_answered(struct pacer_command *answer);
void control_end(void);

/* link.c. `fd` may be -1, and stays the caller's. */
int link_attach(struct pacer_command *command, int fd);
int link_send(const struct pacer_command *command);
void link_end(void);

/* mailbox.c. `fd` stays the caller's. */
extern int mailbox_region; /* the region's descriptor, if it has a mailbox */
int mailbox_open(int fd);
void mailbox_check(void);

/* sockets.c */
extern const struct gp_ops socket_ops;
int sockets_listen(struct pacer_listen *listen);
int sockets_unlisten(const struct pacer_address *address);
/* Of the bytes that the core has written, how many the holder of `application` has not read. */
uint64_t sockets_unread(const struct gp_flow *flow, int application);

/* indicators.c. A port is heard as long as something holds it. */
int indicators_hold(uint16_t port);
void indicators_drop(uint16_t port);

/* log.c. `fd` stays the caller's. */
int log_start(int fd);
void log_end(void);
void log_event(void *host, struct pacer_event *event);
void log_status(struct pacer_guest_status *status);

#endif
