/* Stands in for the agent CLI. It answers every request as if the gate were loaded, and every prompt with a result.
   Files in its directory add to that:
   `early` is printed at the start, and nothing is read while `wait` exists.
   `lines` is printed before each result.
   `request` is sent to the model before each result, and the response goes to standard error. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void pour(FILE *from, FILE *to) {
    static char block[1 << 16];
    size_t length;
    while (from && !ferror(to) && (length = fread(block, 1, sizeof block, from))) fwrite(block, 1, length, to);
    if (from) fclose(from);
    fflush(to);
}

static void ask_model(FILE *request) {
    struct sockaddr_in relay = {AF_INET, htons(881), {htonl(INADDR_LOOPBACK)}};
    int link = socket(AF_INET, SOCK_STREAM, 0);
    signal(SIGPIPE, SIG_IGN);
    if (connect(link, (struct sockaddr *)&relay, sizeof relay)) return;
    pour(request, fdopen(link, "w"));
    pour(fdopen(dup(link), "r"), stderr);
}

int main(void) {
    char *line = NULL;
    size_t room = 0;
    pour(fopen("early", "r"), stdout);
    while (!access("wait", F_OK)) usleep(10000);
    while (getline(&line, &room, stdin) > 0) {
        char *id = strstr(line, "\"request_id\":\"");
        if (id) {
            printf("{\"type\":\"control_response\",\"response\":{\"subtype\":\"success\",\"request_id\":\"%s\","
                   "\"response\":{\"sources\":[{\"source\":\"policySettings\",\"settings\":{\"permissions\":"
                   "{\"ask\":[\"mcp__*\"]},\"allowManagedHooksOnly\":true,\"allowManagedPermissionRulesOnly\":true}}]}}}\n",
                   strtok(id + 14, "\""));
        } else if (strstr(line, "\"type\":\"user\"")) {
            pour(fopen("lines", "r"), stdout);
            if (!access("request", F_OK)) ask_model(fopen("request", "r"));
            puts("{\"type\":\"result\",\"subtype\":\"success\",\"result\":\"replayed\"}");
        }
        fflush(stdout);
    }
}
