// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "invitation.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "handshake/primitives.h"
#include "hypace/core/base.h"
#include "text.h"

#define SCHEME "pacer://"
#define CHECK_DIGITS 8

#define ABSENT "This is not an invitation; use the link that starts with pacer://, or its file."
#define DAMAGED \
	"This invitation is cut short or damaged; copy all of it again, or ask for a new one."
#define TOO_NEW "This invitation needs a newer Pacer; get one from whoever invited you."
#define EXPIRED "This invitation has expired; ask whoever invited you for a new one."

enum tag {
	SERVER_KEY = 1,
	IDENTITY = 2,
	PRESHARED = 3,
	CELL = 4,
	EXPIRES = 5,
	TCP_PORT = 6,
	SITE = 7,
	FIRST_OPTIONAL = 128,
};

static const char base64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

bool take_host(char *host, const char *text, size_t length)
{
	size_t star = length > 2 && !memcmp(text, "*.", 2);

	length -= length && text[length - 1] == '.';
	if (!length || length >= HOST_BYTES)
		return false;
	for (size_t i = 0; i < length; i++)
		host[i] = tolower((unsigned char)text[i]);
	host[length] = 0;
	return star + strspn(host + star, "abcdefghijklmnopqrstuvwxyz0123456789-_.:") == length;
}

bool split_address(const char *text, size_t length, char *host, uint16_t *port)
{
	bool bracketed = length && *text == '[';
	const char *end = text + length, *rest = memchr(text, bracketed ? ']' : ':', length) ?: end;
	uint32_t number = 0;

	if ((bracketed && rest == end) ||
	    !take_host(host, text + bracketed, rest - text - bracketed))
		return false;
	rest += bracketed;
	if (rest == end)
		return true;
	if (*rest++ != ':')
		return false;
	for (; rest < end && isdigit((unsigned char)*rest) && number <= UINT16_MAX; rest++)
		number = 10 * number + *rest - '0';
	*port = number;
	return rest == end && number && number <= UINT16_MAX;
}

static const char *take_field(struct invitation *to, uint8_t tag, const uint8_t *value,
			      size_t length)
{
	struct site *site = &to->sites[to->site_count];

	if (tag == SERVER_KEY && length == HS_KEY) {
		memcpy(to->server, value, HS_KEY);
	} else if (tag == IDENTITY && length == HS_KEY) {
		memcpy(to->identity, value, HS_KEY);
		to->has_identity = to->has_secret = true;
	} else if (tag == PRESHARED && length == HS_KEY) {
		memcpy(to->preshared, value, HS_KEY);
		to->has_secret = true;
	} else if (tag == CELL && length == 2) {
		to->cell = hp_get16(value);
	} else if (tag == EXPIRES && length == 8) {
		to->expires = hp_get64(value);
	} else if (tag == TCP_PORT && length == 2) {
		to->tcp_port = hp_get16(value);
	} else if (tag == SITE && length > 3 && to->site_count < SITES_MAX &&
		   take_host(site->host, (const char *)value + 3, length - 3)) {
		site->service = value[0];
		site->port = hp_get16(value + 1);
		to->site_count++;
	} else if (tag < FIRST_OPTIONAL) {
		return tag > SITE ? TOO_NEW : DAMAGED;
	}
	return NULL;
}

/* `bytes` has room for the text's length. */
static const char *take_fields(struct invitation *to, const char *text, uint8_t *bytes)
{
	const char *problem = NULL;
	uint32_t bits = 0, held = 0;
	size_t length = 0;

	for (; *text != '/'; text++) {
		bits = bits << 6 | (strchr(base64, *text) - base64);
		held += 6;
		if (held >= 8)
			bytes[length++] = bits >> (held -= 8);
	}
	if (!length || bytes[0] != SERVER_KEY)
		return DAMAGED;
	for (size_t at = 0; at < length && !problem; at += 2 + bytes[at + 1]) {
		if (at + 2 > length || at + 2 + bytes[at + 1] > length)
			return DAMAGED;
		problem = take_field(to, bytes[at], bytes + at + 2, bytes[at + 1]);
	}
	if (!problem && (to->cell < PACER_CELL_MIN || to->cell > PACER_CELL_MAX || to->cell % 4))
		return DAMAGED;
	return problem;
}

/* Cuts off whatever follows the link. */
static const char *take_link(struct invitation *to, char *link, uint8_t *scratch)
{
	char *address = link + strlen(SCHEME), *version = strchr(address, '/'), *fields, *check;
	char digits[CHECK_DIGITS + 1];
	uint8_t hash[HS_KEY];

	if (!version || !split_address(address, version - address, to->host, &to->port) ||
	    !to->port)
		return DAMAGED;
	fields = version + 1 + strspn(version + 1, "0123456789");
	if (*fields++ != '/')
		return DAMAGED;
	if (strncmp(version, "/1/", 3) != 0)
		return TOO_NEW;
	check = fields + strspn(fields, base64);
	if (*check++ != '/' || !hs_hash(link, check - link, "", 0, hash))
		return DAMAGED;
	snprintf(digits, sizeof(digits), "%08x", hp_get32(hash));
	if (strncmp(check, digits, CHECK_DIGITS) != 0)
		return DAMAGED;
	check[CHECK_DIGITS] = 0;
	return take_fields(to, fields, scratch);
}

const char *invitation_read(struct invitation *invitation, const char *text, size_t length)
{
	char *plain = allocate(2 * length + 1);
	const char *problem = ABSENT;
	size_t kept = 0;

	/* Undoes what mail and editors do: breaks in a line, quoting, and UTF-16. */
	for (size_t i = 0; i < length; i++)
		if (text[i] > ' ' && text[i] < 0x7f && text[i] != '>')
			plain[kept++] = text[i];
	/* The text around a link may speak of pacer://, but a file of them must not take long. */
	for (char *link = plain, tries = 0; problem && tries < 8 && (link = strstr(link, SCHEME));
	     link++, tries++) {
		*invitation = (struct invitation){ .cell = PACER_CELL_STOCK };
		problem = take_link(invitation, link, (uint8_t *)plain + length + 1);
		if (!problem)
			invitation->link = text_of("%s\n", link);
	}
	hs_wipe(plain, 2 * length);
	free(plain);
	return problem ?: invitation_expired(invitation);
}

const char *invitation_expired(const struct invitation *invitation)
{
	return invitation->expires && invitation->expires <= (uint64_t)time(NULL) ? EXPIRED : NULL;
}

const struct site *invitation_find(const struct invitation *invitation, const char *host,
				   uint16_t port)
{
	const struct site *wildcard = NULL;

	for (unsigned int i = 0; i < invitation->site_count; i++) {
		const struct site *site = &invitation->sites[i];

		if (site->port != port)
			continue;
		if (!strcmp(site->host, host))
			return site;
		if (site->host[0] == '*' && !strcmp(site->host + 1, host + strcspn(host, ".")))
			wildcard = site;
	}
	return wildcard;
}
