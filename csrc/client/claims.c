#include "claims.h"

#include <stdlib.h>
#include <string.h>

#include "message.h"

#define BASE64_URL "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
#define BLANKS " \t\r\n"

enum claim { UID, CONTEXT, PAYLOAD, CLAIMS };

bool slingshot_is_token(const char *token)
{
    for (int part = 0; part < 3; part++) {
        size_t length = strspn(token, BASE64_URL);
        if (length == 0 || token[length] != (part < 2 ? '.' : '\0'))
            return false;
        token += length + 1;
    }
    return true;
}

/* Returns what follows the JSON string whose opening quote is at `at`, or NULL. */
static const char *skip_string(const char *at)
{
    for (at++; *at != '"'; at++)
        if (!*at || (*at == '\\' && !*++at))
            return NULL;
    return at + 1;
}

/*
 * Returns what follows the JSON value at `at`, or NULL. A nested value is passed over whole: with
 * use_client_ids, the claim `id` holds text that a user may choose, and keys of its own.
 */
static const char *skip_value(const char *at)
{
    size_t depth = 0;
    while (at && *at) {
        if (depth == 0 && strchr(",}]" BLANKS, *at))
            return at;
        if (*at == '{' || *at == '[')
            depth++;
        else if (*at == '}' || *at == ']')
            depth--;
        at = *at == '"' ? skip_string(at) : at + 1;
    }
    return NULL;
}

/* Returns what follows `mark` and the blanks round it, or NULL if something else is there. */
static const char *expect(const char *at, char mark)
{
    if (!at || *(at += strspn(at, BLANKS)) != mark)
        return NULL;
    return at + 1 + strspn(at + 1, BLANKS);
}

static bool is(const char *text, size_t length, const char *string)
{
    return length == strlen(string) && memcmp(text, string, length) == 0;
}

/* Finds our claims among the members of the outermost object. Each may appear only once. */
static bool find_claims(const char *json, struct slingshot_value found[CLAIMS])
{
    static const char *const names[CLAIMS] = {"\"uid\"", "\"context\"", "\"payload\""};
    const char *end = NULL;

    for (const char *key = expect(json, '{'); key; key = expect(end, ',')) {
        const char *key_end = *key == '"' ? skip_string(key) : NULL;
        const char *value = expect(key_end, ':');
        if (!(end = skip_value(value)) || end == value)
            return false;
        for (size_t i = 0; i < CLAIMS; i++) {
            if (!is(key, (size_t)(key_end - key), names[i]))
                continue;
            if (found[i].text)
                return false;
            found[i] = (struct slingshot_value){value, (size_t)(end - value)};
        }
    }
    end = expect(end, '}');
    return end && !*end;
}

/* Returns the bytes with a closing NUL, or NULL. */
static unsigned char *decode(const struct slingshot_sodium *sodium, const char *text, size_t length,
                             int variant, size_t *used)
{
    unsigned char *bytes = calloc(1, length + 1);
    /* Padding is optional, and JSON may put a backslash before a slash. */
    if (bytes &&
        !sodium->sodium_base642bin(bytes, length, text, length, "=\\", used, NULL, variant))
        return bytes;
    free(bytes);
    return NULL;
}

static bool read_json(const struct slingshot_sodium *sodium, const char *json,
                      struct slingshot_claims *claims)
{
    struct slingshot_value found[CLAIMS] = {0}, *payload = &found[PAYLOAD];
    if (!find_claims(json, found) ||
        !slingshot_parse_number(found[UID].text, found[UID].length, &claims->uid) ||
        !is(found[CONTEXT].text, found[CONTEXT].length, "\"sack\"") || payload->length <= 2 ||
        payload->text[0] != '"' || payload->text[payload->length - 1] != '"')
        return false;
    claims->payload =
        decode(sodium, payload->text + 1, payload->length - 2, SLINGSHOT_BASE64, &claims->length);
    return claims->payload != NULL;
}

bool slingshot_read_claims(const struct slingshot_sodium *sodium, const char *token,
                           struct slingshot_claims *claims)
{
    *claims = (struct slingshot_claims){0};
    if (!slingshot_is_token(token))
        return false;
    const char *middle = strchr(token, '.') + 1;
    size_t length;
    char *json =
        (char *)decode(sodium, middle, strcspn(middle, "."), SLINGSHOT_BASE64_URL, &length);
    bool read = json && strlen(json) == length && read_json(sodium, json, claims);
    free(json);
    return read;
}
