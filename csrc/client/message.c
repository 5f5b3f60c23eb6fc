#include "message.h"

#include <stdio.h>
#include <string.h>

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* The size of the first character, or 0 if that is a control character or not UTF-8. */
static size_t character_size(const char *text, size_t length)
{
    static const uint32_t lowest[] = {0, 0, 0xa0, 0x800, 0x10000};
    unsigned char first = (unsigned char)text[0];
    if (first < 0x80)
        return first >= 0x20 && first != 0x7f;

    size_t size = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
    if (first < 0xc0 || first > 0xf4 || size > length)
        return 0;
    uint32_t code = first & (0x7fu >> size);
    for (size_t i = 1; i < size; i++) {
        if (!is_continuation(text[i]))
            return 0;
        code = code << 6 | ((unsigned char)text[i] & 0x3fu);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= lowest[size] && code <= 0x10ffff && !surrogate ? size : 0;
}

bool slingshot_is_text(const char *text, size_t length)
{
    for (size_t at = 0, size; at < length; at += size)
        if (!(size = character_size(text + at, length - at)))
            return false;
    return true;
}

void slingshot_copy_printable(char *out, size_t size, const char *text, size_t length)
{
    size_t used = 0;
    for (size_t i = 0; i < length && used + 1 < size; i++)
        if (text[i] >= 0x20 && text[i] < 0x7f)
            out[used++] = text[i];
    out[used] = '\0';
}

bool slingshot_parse_number(const char *text, size_t length, uint32_t *number)
{
    uint64_t sum = 0;
    if (length == 0)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] < '0' || text[i] > '9')
            return false;
        sum = sum * 10 + (uint64_t)(text[i] - '0');
        if (sum > UINT32_MAX)
            return false;
    }
    *number = (uint32_t)sum;
    return true;
}

bool slingshot_number(const char *string, uint32_t *number)
{
    return string && slingshot_parse_number(string, strlen(string), number);
}

static bool is_line(const char *line, size_t length)
{
    size_t key = 0;
    while (key < length && ((line[key] >= 'a' && line[key] <= 'z') || line[key] == '_'))
        key++;
    return key > 0 && key < length && line[key] == '=' && slingshot_is_text(line, length);
}

bool slingshot_is_message(const char *message, size_t length)
{
    for (size_t at = 0; at < length;) {
        const char *line = message + at, *end = memchr(line, '\n', length - at);
        if (!end || !is_line(line, (size_t)(end - line)))
            return false;
        at += (size_t)(end - line) + 1;
    }
    return length > 0;
}

struct slingshot_value slingshot_find(const char *message, size_t length, const char *key,
                                      bool *repeated)
{
    struct slingshot_value found = {NULL, 0};
    size_t key_length = strlen(key);
    for (size_t at = 0; at < length;) {
        const char *line = message + at, *end = memchr(line, '\n', length - at);
        size_t line_length = (size_t)(end - line);
        at += line_length + 1;
        if (line_length <= key_length || line[key_length] != '=' ||
            memcmp(line, key, key_length) != 0)
            continue;
        if (found.text) {
            *repeated = true;
            return (struct slingshot_value){NULL, 0};
        }
        found = (struct slingshot_value){line + key_length + 1, line_length - key_length - 1};
    }
    return found;
}

static bool equals(struct slingshot_value value, const char *string)
{
    return value.text && value.length == strlen(string) &&
           memcmp(value.text, string, value.length) == 0;
}

bool slingshot_has(const char *message, size_t length, const char *key, const char *value)
{
    bool repeated = false;
    return equals(slingshot_find(message, length, key, &repeated), value);
}

static bool copy_value(struct slingshot_value value, char *out, size_t size)
{
    if (value.length == 0 || value.length >= size)
        return false;
    memcpy(out, value.text, value.length);
    out[value.length] = '\0';
    return true;
}

bool slingshot_read_grant(const char *message, size_t length, struct slingshot_grant *grant)
{
    bool repeated = false;
    struct slingshot_value name = slingshot_find(message, length, "name", &repeated);
    struct slingshot_value token = slingshot_find(message, length, "token", &repeated);
    struct slingshot_value url = slingshot_find(message, length, "url", &repeated);
    struct slingshot_value cacert = slingshot_find(message, length, "cacert", &repeated);
    struct slingshot_value addrs = slingshot_find(message, length, "addrs", &repeated);
    struct slingshot_value min_nodes = slingshot_find(message, length, "min_nodes", &repeated);

    slingshot_wipe(grant);
    if (!repeated && copy_value(name, grant->name, sizeof grant->name) &&
        copy_value(token, grant->token, sizeof grant->token) &&
        copy_value(url, grant->url, sizeof grant->url) &&
        (cacert.length == 0 || copy_value(cacert, grant->cacert, sizeof grant->cacert)) &&
        slingshot_parse_number(addrs.text, addrs.length, &grant->addrs) &&
        slingshot_parse_number(min_nodes.text, min_nodes.length, &grant->min_nodes))
        return true;
    slingshot_wipe(grant);
    return false;
}

/* A reason that is too long is cut at a UTF-8 character's boundary, not rejected. */
static void copy_reason(struct slingshot_value reason, char out[SLINGSHOT_REASON_SIZE])
{
    if (reason.length >= SLINGSHOT_REASON_SIZE) {
        reason.length = SLINGSHOT_REASON_SIZE - 1;
        while (is_continuation(reason.text[reason.length]))
            reason.length--;
    }
    if (!copy_value(reason, out, SLINGSHOT_REASON_SIZE))
        snprintf(out, SLINGSHOT_REASON_SIZE, "the daemon gave no reason");
}

static bool is_passing(const char *code)
{
    static const char *const codes[] = {"pool_full", "paused", "fm_error", "slurm_error",
                                        "too_slow",  "busy",   "queued"};
    for (size_t i = 0; i < SLINGSHOT_COUNT(codes); i++)
        if (strcmp(code, codes[i]) == 0)
            return true;
    return false;
}

const char *slingshot_parse_reply(const char *message, size_t length, const char *nonce,
                                  bool to_grant, struct slingshot_reply *reply)
{
    memset(reply, 0, sizeof *reply);
    if (!slingshot_is_message(message, length))
        return "malformed reply";
    if (!slingshot_has(message, length, "v", "1"))
        return "the reply is not of protocol version 1";
    if (!slingshot_has(message, length, "nonce", nonce))
        return "the reply is to another request";

    bool repeated = false;
    struct slingshot_value status = slingshot_find(message, length, "status", &repeated);
    struct slingshot_value reason = slingshot_find(message, length, "reason", &repeated);
    if (repeated || status.length == 0)
        return "malformed reply";
    bool granted = equals(status, "granted"), skipped = equals(status, "skipped");
    bool acknowledged = equals(status, "ok");
    if (to_grant ? acknowledged : granted)
        return "the reply is to another kind of request";
    if (granted && !slingshot_read_grant(message, length, &reply->grant))
        return "malformed grant in the reply";

    copy_reason(reason, reply->reason);
    copy_value(slingshot_find(message, length, "code", &repeated), reply->code, sizeof reply->code);
    reply->working = equals(status, "working");
    reply->passing = !(granted || acknowledged || skipped) && is_passing(reply->code) &&
                     !slingshot_has(message, length, "final", "1");
    reply->status = granted || acknowledged         ? SLINGSHOT_OK
                    : skipped                       ? SLINGSHOT_SKIPPED
                    : equals(status, "unavailable") ? SLINGSHOT_UNAVAILABLE
                                                    : SLINGSHOT_REFUSED;
    return NULL;
}
