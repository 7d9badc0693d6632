#include "export/http_options.h"

#include "export/url.h"

#include <stdio.h>
#include <stdlib.h>

static bool copy_options(http_options *options, const http_target *target, const char *version)
{
    const http_route *route = target->route;
    char user_agent[128];
    snprintf(user_agent, sizeof user_agent, "ddprof-native/%s", version);
    const char *given[OPTIONS] = {
        [OPTION_UNIX_SOCKET] = route->unix_socket,
        [OPTION_PROXY] = route->proxy,
        [OPTION_CLIENT_CERTIFICATE] = route->client_certificate,
        [OPTION_CLIENT_KEY] = route->client_key,
        [OPTION_USER_AGENT] = user_agent,
        [OPTION_CA_FILE] = route->ca_file,
        [OPTION_CA_FOLDER] = route->ca_folder,
    };
    for (int i = 0; i < OPTIONS; i++) {
        options->texts[i] = given[i] != NULL ? strdup(given[i]) : NULL;
        if (given[i] != NULL && options->texts[i] == NULL) {
            return false;
        }
    }
    char *url;
    if (asprintf(&url, "%s%s", route->url, target->path) < 0) {
        return false;
    }
    options->texts[OPTION_URL] = url;
    return true;
}

static bool add_header(http_options *options, const char *header)
{
    struct curl_slist *longer = curl_slist_append(options->headers, header);
    if (longer != NULL) {
        options->headers = longer;
    }
    return longer != NULL;
}

static bool add_secret(http_options *options, text secret)
{
    return buffer_append(&options->secrets, secret.bytes, secret.size) &&
           buffer_append(&options->secrets, "", 1);
}

static bool add_headers(http_options *options, const char *const *own, string_list given)
{
    /* The empty Expect header keeps libcurl from waiting for "100 Continue". */
    bool ok = add_header(options, "Expect:") && add_header(options, "Connection: close");
    for (const char *const *header = own; ok && *header != NULL; header++) {
        ok = add_header(options, *header);
    }
    for (string_list rest = given; ok && rest.size > 0;) {
        const char *header = string_list_take(&rest);
        const char *last_word = strrchr(header, ' '); /* the token, in "Bearer TOKEN" */
        ok = add_header(options, header) &&
             add_secret(options, text_of(last_word != NULL ? last_word + 1 : header));
    }
    return ok;
}

static bool add_secrets_of_url(http_options *options, const char *url)
{
    const char *query = strchr(url, '?');
    return add_secret(options, url_split(url).password) &&
           (query == NULL || add_secret(options, text_of(query + 1)));
}

static void set_first_hop(http_options *options, const http_route *route)
{
    url_parts hop = url_split(route->proxy != NULL ? route->proxy : route->url);
    snprintf(options->host, sizeof options->host, "%.*s", (int)hop.host.size, hop.host.bytes);
    options->port = hop.port;
    if (lookup_known_addresses(options->host) == NULL) {
        lookup_prepare();
    }
}

bool http_options_open(http_options *options, const http_target *target, const char *version)
{
    const http_route *route = target->route;
    set_first_hop(options, route);
    return copy_options(options, target, version) &&
           add_headers(options, target->headers, route->headers) &&
           add_secrets_of_url(options, route->url) &&
           (route->proxy == NULL || add_secrets_of_url(options, route->proxy));
}

#define SET(option, value) (curl_easy_setopt(easy, CURLOPT_##option, (value)) == CURLE_OK)
#define SET_IF_GIVEN(option, which)                                                                \
    (options->texts[which] == NULL || SET(option, options->texts[which]))

/* Each is set even if NULL, so that no authority is trusted but those that were named. Not every
 * TLS library knows of folders or of secure proxies. */
static bool set_trust(const http_options *options, CURL *easy)
{
    const char *file = options->texts[OPTION_CA_FILE];
    const char *folder = options->texts[OPTION_CA_FOLDER];
    if (file == NULL && folder == NULL) {
        return true;
    }
    (void)SET(CAPATH, folder);
    (void)SET(PROXY_CAINFO, file);
    (void)SET(PROXY_CAPATH, folder);
    return SET(CAINFO, file);
}

bool http_options_apply(const http_options *options, CURL *easy)
{
#if CURL_AT_LEAST_VERSION(7, 85, 0)
    bool only_http = SET(PROTOCOLS_STR, "http,https");
#else
    bool only_http = SET(PROTOCOLS, (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS));
#endif
    /* With both proxy options set, libcurl does not look for their variables. Without the empty
     * password, OpenSSL would ask the terminal for that of an encrypted key. */
    const char *proxy = options->texts[OPTION_PROXY];
    return only_http && SET(URL, options->texts[OPTION_URL]) &&
           SET(PROXY, proxy != NULL ? proxy : "") && SET(NOPROXY, proxy != NULL ? "" : "*") &&
           SET_IF_GIVEN(UNIX_SOCKET_PATH, OPTION_UNIX_SOCKET) && set_trust(options, easy) &&
           SET_IF_GIVEN(SSLCERT, OPTION_CLIENT_CERTIFICATE) &&
           SET_IF_GIVEN(SSLKEY, OPTION_CLIENT_KEY) && SET(KEYPASSWD, "") &&
           SET_IF_GIVEN(USERAGENT, OPTION_USER_AGENT) && SET(HTTPHEADER, options->headers) &&
           SET(HEADEROPT, (long)CURLHEADER_SEPARATE);
}

void http_options_close(http_options *options)
{
    curl_slist_free_all(options->headers);
    buffer_free(&options->secrets);
    for (int i = 0; i < OPTIONS; i++) {
        free(options->texts[i]);
    }
}
