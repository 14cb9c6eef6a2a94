.PHONY: nginx-module apache-module install-nginx-module install-apache-module tidy-modules
.PHONY: check-profpace test-profpace bench-cluster bench-video stock-schedules

WEB_SOURCES := $(wildcard gpace/web/*.c gpace/lib/*.c)
WEB_HEADERS := $(wildcard gpace/web/*.h gpace/lib/*.h include/pacer/*.h)
NGINX_MODULE := build/nginx/ngx_http_pacer_module.so
APACHE_MODULE := build/apache/mod_pacer.so
NGINX_FOLDERS := core event event/modules os/unix http http/modules http/v2
APACHE_FLAGS = $$(apr-1-config --cppflags --includes) -isystem "$$(apxs -q INCLUDEDIR)"
CORPORA := python3.11-doc postgresql-doc-15 linux-doc-6.1

nginx-module: $(NGINX_MODULE)
apache-module: $(APACHE_MODULE)

# nginx loads only a module that was configured as it was. Debian records the flags.
$(NGINX_MODULE): $(wildcard gpace/nginx/*) $(WEB_SOURCES) $(WEB_HEADERS)
	@$(APT) build-essential nginx nginx-dev
	@rm -rf $(@D) && mkdir -p $(@D)
	@cd /usr/share/nginx/src && . ./conf_flags && cp -r auto configure src $(CURDIR)/$(@D) && \
		cd $(CURDIR)/$(@D) && { ./configure "$${NGX_CONF_FLAGS[@]}" --builddir=. \
		--add-dynamic-module=../../gpace/nginx && $(MAKE) modules; } > log 2>&1 || \
		{ tail -20 $(CURDIR)/$(@D)/log; false; }

$(APACHE_MODULE): gpace/apache/mod_pacer.c $(WEB_SOURCES) $(WEB_HEADERS)
	@$(APT) build-essential apache2 apache2-dev
	@mkdir -p $(@D)
	@$(CC) -shared -fPIC -O2 -g -Wall -Wextra -Wno-unused-parameter -Werror \
		$(APACHE_FLAGS) -Igpace/web -Igpace/lib -Iinclude -o $@ $< $(WEB_SOURCES)

install-nginx-module: $(NGINX_MODULE)
	install -D -m 644 -t $(DESTDIR)/usr/lib/nginx/modules $<
	install -d $(DESTDIR)/etc/nginx/modules-enabled
	echo 'load_module modules/$(<F);' > $(DESTDIR)/etc/nginx/modules-enabled/50-pacer.conf

install-apache-module: $(APACHE_MODULE)
	install -D -m 644 -t $(DESTDIR)/usr/lib/apache2/modules $<
	install -d $(DESTDIR)/etc/apache2/mods-available
	echo 'LoadModule pacer_module /usr/lib/apache2/modules/$(<F)' \
		> $(DESTDIR)/etc/apache2/mods-available/pacer.load

tidy-modules: nginx-module apache-module
	@$(APT) clang-tidy
	clang-tidy --quiet gpace/{web,nginx,apache}/*.c -- -Igpace/web -Igpace/lib \
		$(addprefix -isystem build/nginx/,. $(addprefix src/,$(NGINX_FOLDERS))) \
		$(APACHE_FLAGS) 2>/dev/null

PROFPACE_QUICK := $(addprefix tests/profpace/test_,clustering.py cluster_command.py profile.py)

check-profpace: build
	$(PYTEST) $(PROFPACE_QUICK)

test-profpace: build nginx-module apache-module
	@$(APT) $(CORPORA) chromium curl memcached openssl
	$(PYTEST) tests/profpace $(addprefix --ignore=,$(PROFPACE_QUICK))

bench-cluster: build
	@$(APT) $(CORPORA)
	scripts/bench-cluster

bench-video: build nginx-module
	@$(APT) memcached openssl
	scripts/$@

stock-schedules: build nginx-module
	@$(APT) openssl wrk
	scripts/make-schedules

CHECKS += check-profpace
LIVE_TESTS += test-profpace
BATCH_TESTS += tidy-modules
