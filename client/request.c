// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "request.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <uv.h>

#include "hypace/core/base.h"
#include "pages.h"

#define SOCKS_VERSION 5
#define SOCKS_NO_METHOD 0xff
#define SOCKS_CONNECT 1
#define SOCKS_IPV4 1
#define SOCKS_NAME 3
#define SOCKS_IPV6 4
#define SOCKS_OPEN 0
#define SOCKS_FORBIDDEN 2
#define SOCKS_UNREACHABLE 3
#define SOCKS_UNSUPPORTED 7

#define UNLISTED "This address is not among the sites of your invitation."
#define MALFORMED "This is not a request that the proxy can read."

static enum verdict answer_socks(struct request *request, int code)
{
	text_add(&request->answer, "%c%c%c%c%c%c%c%c%c%c", SOCKS_VERSION, code, 0, SOCKS_IPV4, 0, 0,
		 0, 0, 0, 0);
	return REQUEST_ANSWERED;
}

/* `status` may go on with headers. No page of another origin may run or frame an answer. */
static enum verdict answer_http(struct request *request, const char *status, const char *type,
				const char *body)
{
	text_add(&request->answer,
		 "HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nConnection: close\r\n"
		 "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
		 "X-Frame-Options: DENY\r\nCross-Origin-Resource-Policy: same-origin\r\n\r\n%s",
		 status, type, strlen(body), body);
	return REQUEST_ANSWERED;
}

static enum verdict refuse(struct request *request, const char *status, const char *sentence)
{
	return answer_http(request, status, "text/plain", sentence);
}

void request_answer(struct request *request, const char *refusal)
{
	if (request->socks)
		answer_socks(request, refusal ? SOCKS_UNREACHABLE : SOCKS_OPEN);
	else if (refusal)
		refuse(request, "503 Service Unavailable", refusal);
	else
		text_add(&request->answer, "HTTP/1.1 200 Connection established\r\n\r\n");
}

/* RFC 1928, with no authentication. */
static enum verdict read_socks(struct request *request, const struct invitation *invitation)
{
	const uint8_t *bytes = (uint8_t *)request->bytes;
	char given[HOST_BYTES] = "", host[HOST_BYTES];
	size_t left, size;
	uint16_t port;

	if (!request->socks) {
		bool welcome;

		if (request->length < 2 || request->length < 2u + bytes[1])
			return REQUEST_UNFINISHED;
		request->socks = true;
		request->taken = 2 + bytes[1];
		welcome = memchr(bytes + 2, 0, bytes[1]);
		text_add(&request->answer, "%c%c", SOCKS_VERSION, welcome ? 0 : SOCKS_NO_METHOD);
		if (!welcome)
			return REQUEST_ANSWERED;
	}
	bytes += request->taken;
	left = request->length - request->taken;
	if (left < 5)
		return REQUEST_UNFINISHED;
	size = bytes[3] == SOCKS_NAME ? 1 + bytes[4] : bytes[3] == SOCKS_IPV6 ? 16 : 4;
	if (left < 4 + size + 2)
		return REQUEST_UNFINISHED;
	request->taken += 4 + size + 2;
	if (bytes[1] != SOCKS_CONNECT)
		return answer_socks(request, SOCKS_UNSUPPORTED);
	if (bytes[3] == SOCKS_NAME)
		memcpy(given, bytes + 5, size - 1);
	else
		uv_inet_ntop(size == 4 ? AF_INET : AF_INET6, bytes + 4, given, sizeof(given));
	port = hp_get16(bytes + 4 + size);
	if (port && take_host(host, given, strlen(given)))
		request->site = invitation_find(invitation, host, port);
	return request->site ? REQUEST_FOR_SITE : answer_socks(request, SOCKS_FORBIDDEN);
}

/* Whoever types a site's name gets http://. */
static enum verdict redirect(struct request *request, const struct invitation *invitation,
			     const char *address)
{
	size_t length = strcspn(address, "/");
	char host[HOST_BYTES], *status;
	uint16_t port = 80;

	if (!split_address(address, length, host, &port))
		return refuse(request, "400 Bad Request", MALFORMED);
	if (invitation_find(invitation, host, port))
		return refuse(request, "405 Method Not Allowed", "Plain HTTP goes by SOCKS5.");
	if (port != 80 || !invitation_find(invitation, host, 443))
		return refuse(request, "403 Forbidden", UNLISTED);
	status =
		text_of("307 Temporary Redirect\r\nLocation: https://%s%s", host, address + length);
	refuse(request, status, "");
	free(status);
	return REQUEST_ANSWERED;
}

/* A site whose name has been pointed at this machine must not read the pages. */
static bool is_for_us(const char *headers)
{
	char host[HOST_BYTES];

	for (; headers; headers = strchr(headers + 1, '\n')) {
		const char *value;

		if (strncasecmp(headers, "\nhost:", 6) != 0)
			continue;
		value = headers + 6 + strspn(headers + 6, " \t");
		return split_address(value, strcspn(value, " \t\r\n"), host, &(uint16_t){ 0 }) &&
		       (!strcmp(host, "127.0.0.1") || !strcmp(host, "localhost"));
	}
	return false;
}

static enum verdict show(struct request *request, char *path, const char *headers)
{
	struct text page = { 0 };
	const char *type;

	path[strcspn(path, "?")] = 0;
	type = is_for_us(headers) ? pages_add(&page, path) : NULL;
	if (!type)
		return refuse(request, "404 Not Found", "There is no such page.");
	answer_http(request, "200 OK", type, page.bytes);
	free(page.bytes);
	return REQUEST_ANSWERED;
}

static enum verdict read_http(struct request *request, const struct invitation *invitation)
{
	char *method = request->bytes, *end = strchr(method, '\n'), *headers = end, *target,
	     *version;
	char host[HOST_BYTES];
	uint16_t port = 443;

	while (end && end[1 + (end[1] == '\r')] != '\n')
		end = strchr(end + 1, '\n');
	if (!end && request->length < REQUEST_BYTES_MAX && strlen(method) == request->length)
		return REQUEST_UNFINISHED;
	target = method + strcspn(method, " \r\n");
	version = *target == ' ' ? target + 1 + strcspn(target + 1, " \r\n") : target;
	if (!end || strncmp(version, " HTTP/1.", 8) != 0)
		return refuse(request, "400 Bad Request", MALFORMED);
	request->taken = strchr(end + 1, '\n') + 1 - method;
	*target++ = *version = 0;

	if (!strncmp(target, "http://", 7))
		return redirect(request, invitation, target + 7);
	if (!strcmp(method, "GET"))
		return show(request, target, headers);
	if (strcmp(method, "CONNECT") != 0 || !split_address(target, strlen(target), host, &port))
		return refuse(request, "400 Bad Request", MALFORMED);
	request->site = invitation_find(invitation, host, port);
	return request->site ? REQUEST_FOR_SITE : refuse(request, "403 Forbidden", UNLISTED);
}

enum verdict request_read(struct request *request, const struct invitation *invitation)
{
	return (request->bytes[0] == SOCKS_VERSION ? read_socks : read_http)(request, invitation);
}
