// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Gives GPace one indicator for each request.
 *
 *	PacerMap FILE | off	take the class from a map that `pacer cluster` wrote
 *	PacerClass NUMBER	use this class instead
 *	PacerFromReply On	take it from the reply's Pacer-Class header, or else its size
 *	%{pacer-class}n		the class that was indicated
 *
 * The class is chosen once the request's sections are merged, and before any handler runs. A
 * request that fails sooner indicates just before its error page is written, and one that
 * mod_cache answers sooner just before the cached reply is. Under PacerFromReply a filter
 * indicates, and a map or PacerClass stands in for the size.
 */
#include <httpd.h>

#include <apr_portable.h>
#include <apr_strings.h>
#include <http_config.h>
#include <http_core.h>
#include <http_log.h>
#include <http_protocol.h>
#include <http_request.h>
#include <util_filter.h>

#include "classmap.h"
#include "indicate.h"

#define NOTE "pacer-class"
#define UNMERGED "pacer-unmerged"
#define HEADER "Pacer-Class"
#define UNSET (-1)

APLOG_USE_MODULE(pacer);

struct pacer_conf {
	bool map_set;
	struct gp_classmap *map;
	apr_int64_t class_id;
	int from_reply;
};

static ap_filter_rec_t *reply_filter;

static int socket_of(conn_rec *connection)
{
	apr_os_sock_t fd = -1;
	apr_socket_t *sock;

	/* An HTTP/2 stream has a connection of its own, with no real socket. */
	while (connection->master)
		connection = connection->master;
	sock = ap_get_conn_socket(connection);
	if (sock)
		apr_os_sock_get(&fd, sock);
	return fd;
}

static const struct pacer_conf *conf_of(const request_rec *r)
{
	return ap_get_module_config(r->per_dir_config, &pacer_module);
}

/* `merged` has the request's decoded path, and the configuration of its sections. */
static apr_int64_t configured_class(const request_rec *merged)
{
	const struct pacer_conf *conf = conf_of(merged);
	const char *path = merged->uri ? merged->uri : "";

	if (conf->class_id == UNSET && conf->map)
		return gp_classmap_find(conf->map, path, strlen(path));
	return conf->class_id;
}

static void indicate(request_rec *r, apr_int64_t class_id)
{
	request_rec *first = r;
	const char *warning;

	while (first->prev)
		first = first->prev;
	if (r->main || apr_table_get(first->notes, NOTE) || class_id == UNSET)
		return;
	warning = gp_indicate_request(socket_of(r->connection), class_id,
				      r->proto_num >= HTTP_VERSION(2, 0));
	if (warning)
		ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, r, "pacer: %s", warning);
	apr_table_setn(first->notes, NOTE, apr_psprintf(first->pool, "%u", (uint32_t)class_id));
}

/* Takes the header out of the reply. Returns its class, or UNSET. */
static apr_int64_t take_header(request_rec *r)
{
	const char *text =
		apr_table_get(r->headers_out, HEADER) ?: apr_table_get(r->err_headers_out, HEADER);
	uint32_t class_id;

	if (!text)
		return UNSET;
	apr_table_unset(r->headers_out, HEADER);
	apr_table_unset(r->err_headers_out, HEADER);
	if (gp_parse_class(text, strlen(text), &class_id))
		return class_id;
	ap_log_rerror(APLOG_MARK, APLOG_ERR, 0, r,
		      "pacer: the " HEADER " header is not a class number");
	return UNSET;
}

/* A length of -1 is unknown, and gets the largest class. */
static apr_off_t body_length(const request_rec *r, apr_bucket_brigade *first)
{
	const char *text = apr_table_get(r->headers_out, "Content-Length");
	apr_off_t length = -1;

	if (r->header_only || AP_STATUS_IS_HEADER_ONLY(r->status))
		return 0;
	if (text && ap_parse_strict_length(&length, text))
		return length;
	if (APR_BRIGADE_EMPTY(first) || !APR_BUCKET_IS_EOS(APR_BRIGADE_LAST(first)) ||
	    apr_brigade_length(first, 0, &length))
		return -1;
	return length;
}

/* The filter's context is the class that the configuration gives. */
static apr_status_t indicate_from_reply(ap_filter_t *filter, apr_bucket_brigade *brigade)
{
	apr_int64_t class_id = take_header(filter->r);

	if (class_id == UNSET)
		class_id = *(const apr_int64_t *)filter->ctx;
	if (class_id == UNSET)
		class_id = pacer_size_class(body_length(filter->r, brigade));
	indicate(filter->r, class_id);
	ap_remove_output_filter(filter);
	return ap_pass_brigade(filter->next, brigade);
}

static void indicate_or_filter(request_rec *r, const request_rec *merged)
{
	apr_int64_t class_id = configured_class(merged);

	if (conf_of(merged)->from_reply != 1)
		indicate(r, class_id);
	else if (!r->main)
		ap_add_output_filter_handle(reply_filter,
					    apr_pmemdup(r->pool, &class_id, sizeof(class_id)), r,
					    r->connection);
}

static int quick_handler(request_rec *r, int lookup)
{
	if (!r->main && !r->prev)
		apr_table_setn(r->notes, UNMERGED, "");
	return DECLINED;
}

static int translate_name(request_rec *r)
{
	apr_table_unset(r->notes, UNMERGED);
	return DECLINED;
}

static int header_parser(request_rec *r)
{
	if (conf_of(r)->from_reply != 1)
		indicate(r, configured_class(r));
	return DECLINED;
}

/* A quick handler, such as the cache's, answers before the path is decoded or sections merged. */
static void before_reply(request_rec *r)
{
	request_rec *lookup;

	if (!apr_table_get(r->notes, UNMERGED) || !r->parsed_uri.path) {
		indicate_or_filter(r, r);
		return;
	}
	apr_table_unset(r->notes, UNMERGED);
	lookup = ap_sub_req_lookup_uri(r->parsed_uri.path, r, NULL);
	indicate_or_filter(r, lookup);
	ap_destroy_sub_req(lookup);
}

static apr_status_t free_map(void *map)
{
	gp_classmap_free(map);
	return APR_SUCCESS;
}

static const char *set_map(cmd_parms *command, void *data, const char *argument)
{
	const char *file = ap_server_root_relative(command->temp_pool, argument);
	struct pacer_conf *conf = data;
	char error[HUGE_STRING_LEN];

	conf->map_set = true;
	conf->map = NULL;
	if (!strcasecmp(argument, "off"))
		return NULL;
	conf->map = gp_classmap_load(file ? file : argument, error, sizeof(error));
	if (!conf->map)
		return apr_pstrcat(command->pool, "pacer: ", error, NULL);
	apr_pool_cleanup_register(command->pool, conf->map, free_map, apr_pool_cleanup_null);
	return NULL;
}

static const char *set_class(cmd_parms *command, void *data, const char *argument)
{
	struct pacer_conf *conf = data;
	char *end;

	conf->class_id = apr_strtoi64(argument, &end, 10);
	if (end == argument || *end || conf->class_id < 0 || conf->class_id > UINT32_MAX)
		return "PacerClass takes a class number";
	return NULL;
}

static void *create_conf(apr_pool_t *pool, char *folder)
{
	struct pacer_conf *conf = apr_pcalloc(pool, sizeof(*conf));

	conf->class_id = conf->from_reply = UNSET;
	return conf;
}

static void *merge_conf(apr_pool_t *pool, void *outer, void *inner)
{
	struct pacer_conf *conf = apr_pmemdup(pool, inner, sizeof(*conf));
	const struct pacer_conf *parent = outer;

	if (!conf->map_set) {
		conf->map_set = parent->map_set;
		conf->map = parent->map;
	}
	if (conf->class_id == UNSET)
		conf->class_id = parent->class_id;
	if (conf->from_reply == UNSET)
		conf->from_reply = parent->from_reply;
	return conf;
}

static void register_hooks(apr_pool_t *pool)
{
	/* After compression, and before the headers are written. */
	reply_filter = ap_register_output_filter("PACER", indicate_from_reply, NULL,
						 AP_FTYPE_PROTOCOL - 1);
	ap_hook_quick_handler(quick_handler, NULL, NULL, APR_HOOK_REALLY_FIRST);
	ap_hook_translate_name(translate_name, NULL, NULL, APR_HOOK_REALLY_FIRST);
	ap_hook_header_parser(header_parser, NULL, NULL, APR_HOOK_FIRST);
	ap_hook_insert_filter(before_reply, NULL, NULL, APR_HOOK_FIRST);
	ap_hook_insert_error_filter(before_reply, NULL, NULL, APR_HOOK_FIRST);
}

static const command_rec commands[] = {
	AP_INIT_TAKE1("PacerMap", set_map, NULL, RSRC_CONF | ACCESS_CONF,
		      "a classes.map from `pacer cluster`, or off"),
	AP_INIT_TAKE1("PacerClass", set_class, NULL, RSRC_CONF | ACCESS_CONF, "a class number"),
	AP_INIT_FLAG("PacerFromReply", ap_set_flag_slot,
		     (void *)APR_OFFSETOF(struct pacer_conf, from_reply), RSRC_CONF | ACCESS_CONF,
		     "take the class from the reply's Pacer-Class header, or else its size"),
	{ 0 },
};

module AP_MODULE_DECLARE_DATA pacer_module = {
	STANDARD20_MODULE_STUFF, .create_dir_config = create_conf, .merge_dir_config = merge_conf,
	.cmds = commands,	 .register_hooks = register_hooks,
};
