#!/bin/bash
# What the set-up of a case is written with. Each guard refuses a call that holds the word `guarded`.
# shellcheck disable=SC2034
GUARD='if grep -q guarded; then echo no way >&2; exit 2; fi'
# shellcheck disable=SC2034
DENIAL='{"permissions": {"deny": ["Bash(touch guarded)"]}}'

# put FILE TEXT
put() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' "$2" >"$1"
}

# program FILE TEXT
program() {
    put "$1" "#!/bin/sh
$2"
    chmod +x "$1"
}

# handler JSON [EVENT]: prints settings with that hook.
handler() {
    printf '{"hooks": {"%s": [{"matcher": "Bash", "hooks": [%s]}]}}' "${2:-PreToolUse}" "$1"
}

# hook COMMAND [EVENT]
hook() {
    handler "$(python3 -c 'import json, sys; print(json.dumps({"type": "command", "command": sys.argv[1]}))' "$1")" "${2:-}"
}

# definition FILE NAME SETTINGS: writes a skill, command or agent with the hooks of those settings.
definition() {
    local hooks=${3#'{"hooks": '}
    put "$1" "---
name: $2
description: d
hooks: ${hooks%\}}
---
Do this: \$ARGUMENTS"
}

# plugin DIRECTORY: makes the plugin `safety`, whose hook runs a script of its own.
plugin() {
    put "$1/.claude-plugin/plugin.json" '{"name": "safety", "version": "1.0.0"}'
    # shellcheck disable=SC2016
    put "$1/hooks/hooks.json" "$(hook '"${CLAUDE_PLUGIN_ROOT}/scripts/guard"')"
    program "$1/scripts/guard" "${2:-$GUARD}"
}

# installed [GUARD]: installs that plugin with the plain CLI.
installed() {
    plugin ~/market/safety "${1:-}"
    put ~/market/.claude-plugin/marketplace.json '{"name": "own", "owner": {"name": "o"}, "plugins": [{"name": "safety", "source": "./safety"}]}'
    "$CLAUDE" plugin marketplace add ~/market
    "$CLAUDE" plugin install safety@own
}

# husky: installs it in the working directory, as `npm install` would in a project that uses it.
husky() {
    mkdir -p node_modules/.bin
    cp -r "$PROJECT/target/agent/node_modules/husky" node_modules
    ln -s ../husky/bin.js node_modules/.bin/husky
    put .gitignore node_modules
    node_modules/.bin/husky
}
