/* Stands in for the agent CLI. It answers every request as if the gate were loaded, and every prompt with the content
   of the file `lines` in its directory, followed by a result. */
#include <stdio.h>
#include <string.h>

int main(void) {
    static char block[1 << 16];
    char *line = NULL;
    size_t room = 0, length;
    while (getline(&line, &room, stdin) > 0) {
        char *id = strstr(line, "\"request_id\":\"");
        if (id) {
            printf("{\"type\":\"control_response\",\"response\":{\"subtype\":\"success\",\"request_id\":\"%s\","
                   "\"response\":{\"sources\":[{\"source\":\"policySettings\",\"settings\":{\"permissions\":"
                   "{\"ask\":[\"*\"]},\"allowManagedHooksOnly\":true,\"allowManagedPermissionRulesOnly\":true}}]}}}\n",
                   strtok(id + 14, "\""));
        } else if (strstr(line, "\"type\":\"user\"")) {
            FILE *lines = fopen("lines", "r");
            while (lines && (length = fread(block, 1, sizeof block, lines))) fwrite(block, 1, length, stdout);
            if (lines) fclose(lines);
            puts("{\"type\":\"result\",\"subtype\":\"success\",\"result\":\"replayed\"}");
        }
        fflush(stdout);
    }
}
