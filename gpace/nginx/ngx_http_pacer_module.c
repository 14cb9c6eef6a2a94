// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Gives GPace one indicator for each request.
 *
 *	pacer_map FILE | off;	take the class from a map that `pacer cluster` wrote
 *	pacer_class VALUE;	take it from here, unless VALUE is empty; may hold variables
 *	pacer_from_reply on;	take it from the reply's Pacer-Class header, or else its size
 *	$pacer_class		the class that was indicated
 *
 * The class is chosen once the location is known, and before any file or upstream is touched,
 * so a slow disk can't make an indicator late. A request that is answered sooner, such as a
 * redirect or a bad request, indicates just before its header is written. So does one
 * under pacer_from_reply, where a map or pacer_class stands in for the size.
 */
#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#include "classmap.h"
#include "indicate.h"

struct pacer_conf {
	struct gp_classmap *map;
	ngx_http_complex_value_t *class_value;
	ngx_flag_t from_reply;
};

ngx_module_t ngx_http_pacer_module;

static ngx_http_output_header_filter_pt next_header_filter;
static ngx_str_t class_variable = ngx_string("pacer_class");
static ngx_int_t class_index;

/* Returns NGX_DECLINED where the configuration names no class. */
static ngx_int_t choose_class(ngx_http_request_t *r)
{
	struct pacer_conf *conf = ngx_http_get_module_loc_conf(r, ngx_http_pacer_module);
	ngx_str_t text;

	if (conf->class_value && ngx_http_complex_value(r, conf->class_value, &text) == NGX_OK &&
	    text.len) {
		uint32_t class_id;

		if (gp_parse_class((const char *)text.data, text.len, &class_id))
			return class_id;
		ngx_log_error(NGX_LOG_ERR, r->connection->log, 0,
			      "pacer: \"pacer_class\" is not a class number");
	}
	if (conf->map)
		return gp_classmap_find(conf->map, (const char *)r->uri.data, r->uri.len);
	/* A length of -1 is unknown, and gets the largest class. */
	if (conf->from_reply)
		return pacer_size_class(r->header_only ? 0 : r->headers_out.content_length_n);
	return NGX_DECLINED;
}

/* Takes the header out of the reply. Returns its class, or NGX_DECLINED. */
static ngx_int_t take_header(ngx_http_request_t *r)
{
	static ngx_str_t name = ngx_string("Pacer-Class");
	ngx_int_t found = NGX_DECLINED;
	ngx_list_part_t *part;

	for (part = &r->headers_out.headers.part; part; part = part->next) {
		ngx_table_elt_t *header = part->elts, *end = header + part->nelts;
		uint32_t class_id;

		for (; header < end; header++) {
			if (!header->hash || header->key.len != name.len ||
			    ngx_strncasecmp(header->key.data, name.data, name.len))
				continue;
			header->hash = 0;
			if (gp_parse_class((const char *)header->value.data, header->value.len,
					   &class_id))
				found = class_id;
			else
				ngx_log_error(
					NGX_LOG_ERR, r->connection->log, 0,
					"pacer: the Pacer-Class header is not a class number");
		}
	}
	return found;
}

static void indicate(ngx_http_request_t *r, ngx_int_t class_id)
{
	/* Unlike a module's context, a variable outlives an internal redirect. */
	ngx_http_variable_value_t *done = &r->variables[class_index];
	const char *warning;

	if (r != r->main || done->valid)
		return;
	if (class_id == NGX_DECLINED)
		class_id = choose_class(r);
	if (class_id == NGX_DECLINED)
		return;
	warning = gp_indicate_request(r->connection->fd, class_id,
				      r->http_version >= NGX_HTTP_VERSION_20);
	if (warning)
		ngx_log_error(NGX_LOG_ERR, r->connection->log, 0, "pacer: %s", warning);

	done->data = ngx_pnalloc(r->pool, NGX_INT_T_LEN);
	done->len = done->data ? ngx_sprintf(done->data, "%i", class_id) - done->data : 0;
	done->valid = 1;
	done->not_found = 0;
}

static ngx_int_t preaccess_handler(ngx_http_request_t *r)
{
	struct pacer_conf *conf = ngx_http_get_module_loc_conf(r, ngx_http_pacer_module);

	if (!conf->from_reply)
		indicate(r, NGX_DECLINED);
	return NGX_DECLINED;
}

static ngx_int_t header_filter(ngx_http_request_t *r)
{
	struct pacer_conf *conf = ngx_http_get_module_loc_conf(r, ngx_http_pacer_module);

	indicate(r, conf->from_reply ? take_header(r) : NGX_DECLINED);
	return next_header_filter(r);
}

static ngx_int_t not_yet_indicated(ngx_http_request_t *r, ngx_http_variable_value_t *value,
				   uintptr_t data)
{
	value->not_found = 1;
	return NGX_OK;
}

static void free_map(void *map)
{
	gp_classmap_free(map);
}

static char *set_map(ngx_conf_t *cf, ngx_command_t *command, void *data)
{
	ngx_str_t file = ((ngx_str_t *)cf->args->elts)[1];
	struct pacer_conf *conf = data;
	char error[NGX_MAX_CONF_ERRSTR];
	ngx_pool_cleanup_t *cleanup;

	if (conf->map != NGX_CONF_UNSET_PTR)
		return "is duplicate";
	conf->map = NULL;
	if (!ngx_strcmp(file.data, "off"))
		return NGX_CONF_OK;

	cleanup = ngx_pool_cleanup_add(cf->pool, 0);
	if (!cleanup || ngx_conf_full_name(cf->cycle, &file, 1) != NGX_OK)
		return NGX_CONF_ERROR;
	conf->map = gp_classmap_load((const char *)file.data, error, sizeof(error));
	if (!conf->map) {
		ngx_conf_log_error(NGX_LOG_EMERG, cf, 0, "pacer: %s", error);
		return NGX_CONF_ERROR;
	}
	cleanup->handler = free_map;
	cleanup->data = conf->map;
	return NGX_CONF_OK;
}

static void *create_conf(ngx_conf_t *cf)
{
	struct pacer_conf *conf = ngx_palloc(cf->pool, sizeof(*conf));

	if (conf) {
		conf->map = NGX_CONF_UNSET_PTR;
		conf->class_value = NGX_CONF_UNSET_PTR;
		conf->from_reply = NGX_CONF_UNSET;
	}
	return conf;
}

static char *merge_conf(ngx_conf_t *cf, void *outer, void *inner)
{
	struct pacer_conf *parent = outer, *conf = inner;

	ngx_conf_merge_ptr_value(conf->map, parent->map, NULL);
	ngx_conf_merge_ptr_value(conf->class_value, parent->class_value, NULL);
	ngx_conf_merge_value(conf->from_reply, parent->from_reply, 0);
	return NGX_CONF_OK;
}

static ngx_int_t add_variable(ngx_conf_t *cf)
{
	ngx_http_variable_t *variable = ngx_http_add_variable(cf, &class_variable, 0);

	if (!variable)
		return NGX_ERROR;
	variable->get_handler = not_yet_indicated;
	class_index = ngx_http_get_variable_index(cf, &class_variable);
	return class_index == NGX_ERROR ? NGX_ERROR : NGX_OK;
}

static ngx_int_t add_handlers(ngx_conf_t *cf)
{
	ngx_http_core_main_conf_t *core =
		ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
	ngx_http_handler_pt *handler =
		ngx_array_push(&core->phases[NGX_HTTP_PREACCESS_PHASE].handlers);

	if (!handler)
		return NGX_ERROR;
	*handler = preaccess_handler;
	next_header_filter = ngx_http_top_header_filter;
	ngx_http_top_header_filter = header_filter;
	return NGX_OK;
}

#define ANY_LEVEL (NGX_HTTP_MAIN_CONF | NGX_HTTP_SRV_CONF | NGX_HTTP_LOC_CONF)

static ngx_command_t commands[] = {
	{
		.name = ngx_string("pacer_map"),
		.type = ANY_LEVEL | NGX_CONF_TAKE1,
		.set = set_map,
		.conf = NGX_HTTP_LOC_CONF_OFFSET,
	},
	{
		.name = ngx_string("pacer_class"),
		.type = ANY_LEVEL | NGX_CONF_TAKE1,
		.set = ngx_http_set_complex_value_slot,
		.conf = NGX_HTTP_LOC_CONF_OFFSET,
		.offset = offsetof(struct pacer_conf, class_value),
	},
	{
		.name = ngx_string("pacer_from_reply"),
		.type = ANY_LEVEL | NGX_CONF_FLAG,
		.set = ngx_conf_set_flag_slot,
		.conf = NGX_HTTP_LOC_CONF_OFFSET,
		.offset = offsetof(struct pacer_conf, from_reply),
	},
	ngx_null_command,
};

static ngx_http_module_t context = {
	.preconfiguration = add_variable,
	.postconfiguration = add_handlers,
	.create_loc_conf = create_conf,
	.merge_loc_conf = merge_conf,
};

ngx_module_t ngx_http_pacer_module = {
	NGX_MODULE_V1,
	.ctx = &context,
	.commands = commands,
	.type = NGX_HTTP_MODULE,
};
