// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "system.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "text.h"

#define PATH_BYTES 4096

char *system_path(const char *variable, const char *rest)
{
	char value[PATH_BYTES];
	size_t size = sizeof(value);

	return uv_os_getenv(variable, value, &size) || !size ? NULL : text_of("%s%s", value, rest);
}

#ifdef _WIN32

#include <mmsystem.h>
#include <shellapi.h>

char **system_start(int *count, char **arguments)
{
	wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), count);

	SetConsoleOutputCP(CP_UTF8);
	WSAStartup(MAKEWORD(2, 2), &(WSADATA){ 0 });
	arguments = allocate((*count + 1) * sizeof(*arguments));
	for (int i = 0; i < *count; i++)
		uv_utf16_to_wtf8(wide[i], -1, &arguments[i], &(size_t){ 0 });
	return arguments;
}

void system_keep_window(void)
{
	DWORD processes[2];

	if (uv_guess_handle(0) == UV_TTY && GetConsoleProcessList(processes, 2) == 1) {
		say("Press Enter to close this window.");
		getchar();
	}
}

void system_precise_timers(bool wanted)
{
	(wanted ? timeBeginPeriod : timeEndPeriod)(1);
}

char *system_state_folder(void)
{
	return system_path("LOCALAPPDATA", "\\Pacer");
}

void socket_close(uv_os_sock_t socket)
{
	closesocket(socket);
}

static bool prepare(uv_os_sock_t socket)
{
	return SetHandleInformation((HANDLE)socket, HANDLE_FLAG_INHERIT, 0) &&
	       !ioctlsocket(socket, FIONBIO, &(u_long){ 1 });
}

static bool must_wait(void)
{
	return WSAGetLastError() == WSAEWOULDBLOCK;
}

static long transfer(uv_os_sock_t socket, const struct gp_span *spans, int count, bool writing)
{
	WSABUF buffers[GP_SPANS_MAX];
	DWORD moved, flags = 0;

	for (int i = 0; i < count; i++)
		buffers[i] = (WSABUF){ spans[i].length, spans[i].data };
	return (writing ? WSASend(socket, buffers, count, &moved, 0, NULL, NULL)
			: WSARecv(socket, buffers, count, &moved, &flags, NULL, NULL))
		       ? -1
		       : (long)moved;
}

/* Else another program could listen on the same port. */
#define LISTENER_OPTION SO_EXCLUSIVEADDRUSE

#else

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

char **system_start(int *count, char **arguments)
{
	signal(SIGPIPE, SIG_IGN);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
	return arguments;
}

void system_keep_window(void)
{
}

void system_precise_timers(bool wanted)
{
}

char *system_state_folder(void)
{
#ifdef __APPLE__
	return system_path("HOME", "/Library/Application Support/Pacer");
#else
	return system_path("XDG_STATE_HOME", "/pacer-client")
		       ?: system_path("HOME", "/.local/state/pacer-client");
#endif
}

void socket_close(uv_os_sock_t socket)
{
	close(socket);
}

static bool prepare(uv_os_sock_t socket)
{
	return socket < FD_SETSIZE && !fcntl(socket, F_SETFD, FD_CLOEXEC) &&
	       !fcntl(socket, F_SETFL, O_NONBLOCK);
}

static bool must_wait(void)
{
	return errno == EAGAIN || errno == EINPROGRESS;
}

static long transfer(uv_os_sock_t socket, const struct gp_span *spans, int count, bool writing)
{
	return (writing ? writev : readv)(socket, (const struct iovec *)spans, count);
}

#define LISTENER_OPTION SO_REUSEADDR

#endif

void socket_set(uv_os_sock_t socket, int level, int name, int value)
{
	setsockopt(socket, level, name, (const void *)&value, sizeof(value));
}

void socket_reset_on_close(uv_os_sock_t socket, bool reset)
{
	struct linger linger = { .l_onoff = reset };

	setsockopt(socket, SOL_SOCKET, SO_LINGER, (const void *)&linger, sizeof(linger));
}

static uv_os_sock_t kept_if(bool good, uv_os_sock_t socket)
{
	if (!good && socket != NO_SOCKET)
		socket_close(socket);
	return good ? socket : NO_SOCKET;
}

static uv_os_sock_t prepared(uv_os_sock_t socket, int type)
{
	if (socket != NO_SOCKET && type == SOCK_STREAM)
		socket_set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
	return kept_if(socket != NO_SOCKET && prepare(socket), socket);
}

uv_os_sock_t socket_connect(int type, const union address *address)
{
	int family = address->any.sa_family;
	socklen_t length = family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
	uv_os_sock_t made = prepared(socket(family, type, 0), type);

	return kept_if(made != NO_SOCKET && (!connect(made, &address->any, length) || must_wait()),
		       made);
}

uv_os_sock_t socket_accept(uv_os_sock_t listener)
{
	return prepared(accept(listener, NULL, NULL), SOCK_STREAM);
}

uv_os_sock_t socket_listen(int type, uint16_t *port)
{
	uv_os_sock_t made = prepared(socket(AF_INET, type, 0), type);
	socklen_t length = sizeof(struct sockaddr_in);
	union address address;

	if (made == NO_SOCKET)
		return made;
	uv_ip4_addr("127.0.0.1", *port, &address.v4);
	if (type == SOCK_STREAM)
		socket_set(made, SOL_SOCKET, LISTENER_OPTION, 1);
	made = kept_if(!bind(made, &address.any, length) &&
			       (type != SOCK_STREAM || !listen(made, SOMAXCONN)) &&
			       !getsockname(made, &address.any, &length),
		       made);
	*port = ntohs(address.v4.sin_port);
	return made;
}

static long outcome(long result)
{
	if (result >= 0)
		return result;
	return must_wait() ? GP_AGAIN : GP_FAILED;
}

long socket_readv(uv_os_sock_t socket, const struct gp_span *spans, int count)
{
	return outcome(transfer(socket, spans, count, false));
}

long socket_writev(uv_os_sock_t socket, const struct gp_span *spans, int count)
{
	return outcome(transfer(socket, spans, count, true));
}
