// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A browser that can't fetch its PAC file goes direct. So this one is given the file's text, and
 * once Pacer has stopped, the sites don't load.
 */
#include "browser.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "files.h"
#include "pages.h"
#include "system.h"

#if defined(_WIN32)
static const char *const roots[] = { "ProgramFiles", "ProgramFiles(x86)", "LOCALAPPDATA" };
static const char *const programs[] = {
	"\\Google\\Chrome\\Application\\chrome.exe",
	"\\BraveSoftware\\Brave-Browser\\Application\\brave.exe",
	"\\Mozilla Firefox\\firefox.exe",
	"\\Microsoft\\Edge\\Application\\msedge.exe",
};
#elif defined(__APPLE__)
static const char *const roots[] = { NULL, "HOME" };
static const char *const programs[] = {
	"/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
	"/Applications/Chromium.app/Contents/MacOS/Chromium",
	"/Applications/Brave Browser.app/Contents/MacOS/Brave Browser",
	"/Applications/Firefox.app/Contents/MacOS/firefox",
	"/Applications/Microsoft Edge.app/Contents/MacOS/Microsoft Edge",
};
#else
static const char *const roots[] = { NULL };
static const char *const programs[] = {
	"chromium", "google-chrome", "chromium-browser", "brave-browser",
	"firefox",  "firefox-esr",   "microsoft-edge",
};
#endif

static const char firefox_preferences[] =
	"user_pref('network.proxy.type', 2);\n"
	"user_pref('network.proxy.autoconfig_url', '%s');\n"
	"user_pref('network.proxy.failover_direct', false);\n"
	"user_pref('network.proxy.allow_bypass', false);\n"
	"user_pref('network.proxy.socks5_remote_dns', true);\n"
	"user_pref('network.dns.disablePrefetch', true);\n"
	"user_pref('network.http.speculative-parallel-limit', 0);\n"
	"user_pref('media.peerconnection.enabled', false);\n"
	"user_pref('browser.privatebrowsing.autostart', true);\n"
	"user_pref('browser.search.suggest.enabled', false);\n"
	"user_pref('browser.shell.checkDefaultBrowser', false);\n"
	"user_pref('browser.aboutwelcome.enabled', false);\n"
	"user_pref('datareporting.policy.dataSubmissionEnabled', false);\n";

struct visit {
	const char *folder;
	struct text pac, hosts, home;
};

static bool is_firefox(const char *program)
{
	char *name = text_of("%s", program), *last = name;
	bool found;

	for (char *at = name; *at; at++) {
		*at = tolower((unsigned char)*at);
		if (*at == '/' || *at == '\\')
			last = at;
	}
	found = strstr(last, "firefox") || strstr(last, "librewolf");
	free(name);
	return found;
}

static void exited(uv_process_t *process, int64_t status, int signal)
{
	if (status)
		say("The browser failed; start Pacer with --browser and the path of another.");
}

static bool spawn(const char **words)
{
	uv_process_t *process = allocate(sizeof(*process));
	uv_process_options_t options = {
		.exit_cb = exited,
		.file = words[0],
		.args = (char **)words,
		.flags = UV_PROCESS_DETACHED,
	};

	if (!uv_spawn(uv_default_loop(), process, &options))
		return true;
	uv_close((uv_handle_t *)process, (uv_close_cb)free);
	return false;
}

static bool open_firefox(const char *program, const struct visit *visit)
{
	char *profile = text_of("%s/firefox", visit->folder),
	     *file = text_of("%s/user.js", profile);
	char *preferences = text_of(firefox_preferences, visit->pac.bytes);
	bool opened =
		!file_write(file, preferences) &&
		spawn((const char *[]){ program, "--profile", profile, visit->home.bytes, NULL });

	free(profile);
	free(file);
	free(preferences);
	return opened;
}

static bool open_chromium(const char *program, const struct visit *visit)
{
	char *profile = text_of("--user-data-dir=%s/chromium", visit->folder);
	char *pac = text_of("--proxy-pac-url=%s", visit->pac.bytes);
	bool opened = spawn((const char *[]){
		program, profile, pac, visit->hosts.bytes, "--incognito", "--no-first-run",
		"--no-default-browser-check", "--disable-background-networking", "--disable-sync",
		"--disable-extensions", "--webrtc-ip-handling-policy=disable_non_proxied_udp",
		visit->home.bytes, NULL });

	free(profile);
	free(pac);
	return opened;
}

static bool open_program(const char *program, const struct visit *visit)
{
	return (is_firefox(program) ? open_firefox : open_chromium)(program, visit);
}

static bool open_any(const struct visit *visit)
{
	bool opened = false;

	for (size_t i = 0; i < count_of(programs) * count_of(roots) && !opened; i++) {
		const char *root = roots[i % count_of(roots)],
			   *name = programs[i / count_of(roots)];
		char *program = root ? system_path(root, name) : text_of("%s", name);

		opened = program && open_program(program, visit);
		free(program);
	}
	return opened;
}

void browser_open(const char *program, const char *folder, const struct invitation *invitation,
		  uint16_t port)
{
	struct visit visit = { folder };
	struct text pac = { 0 };

	pages_add_pac(&pac);
	text_add(&visit.pac, "data:application/x-ns-proxy-autoconfig,");
	for (const char *at = pac.bytes; *at; at++)
		text_add(&visit.pac, isalnum(*at) || strchr("-_.,", *at) ? "%c" : "%%%02X", *at);
	/* Else Chromium would look the names up ahead of time. */
	text_add(&visit.hosts, "--host-resolver-rules=");
	for (unsigned int i = 0; i < invitation->site_count; i++)
		text_add(&visit.hosts, "MAP %s ~NOTFOUND,", invitation->sites[i].host);
	text_add(&visit.home, "http://127.0.0.1:%u/", port);

	if (!(program ? open_program(program, &visit) : open_any(&visit)))
		say("No browser could be opened; install Chrome, Edge or Firefox, or name one with "
		    "--browser.");
	free(pac.bytes);
	free(visit.pac.bytes);
	free(visit.hosts.bytes);
	free(visit.home.bytes);
}
