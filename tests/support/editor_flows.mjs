// An editor's everyday flows, through the program for the Agent Client Protocol that the argument names.
// It prints PASSED or FAILED and the name of each. scripts/test-clients runs it.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import fs from "node:fs";
import { createInterface } from "node:readline";

const place = { cwd: process.cwd(), mcpServers: [] };

async function connect() {
    const child = spawn("node", [process.argv[2]], { stdio: ["pipe", "pipe", "ignore"] });
    const waiting = new Map();
    const send = (message) => child.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
    const editor = {
        text: "",
        questions: 0,
        choice: "allow_once",
        notify: (method, params) => send({ method, params }),
        request: (method, params) =>
            new Promise((resolve, reject) => {
                const id = waiting.size + 1;
                waiting.set(id, ({ result, error }) => (error ? reject(new Error(JSON.stringify(error))) : resolve(result)));
                send({ id, method, params });
            }),
        start: async () => (await editor.request("session/new", place)).sessionId,
        say: (sessionId, text) => editor.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] }),
        close: () => new Promise((resolve) => child.on("exit", resolve).stdin.end()),
    };
    createInterface({ input: child.stdout }).on("line", (line) => {
        const message = JSON.parse(line);
        if (message.method == "session/request_permission") {
            editor.questions += 1;
            const { optionId } = message.params.options.find((option) => option.kind == editor.choice);
            send({ id: message.id, result: { outcome: { outcome: "selected", optionId } } });
        } else if (message.method == "session/update") {
            editor.text += message.params.update.content?.text ?? "";
        } else if (!message.method) {
            waiting.get(message.id)(message);
        }
    });
    await editor.request("initialize", { protocolVersion: 1, clientCapabilities: {} });
    return editor;
}

// Has the agent write a file in a mode. Returns how often it asked, and whether the file is there.
async function write(editor, modeId, name) {
    const sessionId = await editor.start();
    await editor.request("session/set_mode", { sessionId, modeId });
    editor.questions = 0;
    await editor.say(sessionId, `EDITOR-ASKS ${place.cwd}/${name} now`);
    return [editor.questions, fs.existsSync(name)];
}

let sessionId;
const flows = {
    async prompt(editor) {
        sessionId = await editor.start();
        assert.equal((await editor.say(sessionId, "EDITOR-SAYS")).stopReason, "end_turn");
        assert.match(editor.text, /First/);
    },
    async permission(editor) {
        assert.deepEqual(await write(editor, "default", "allowed"), [1, true]);
        editor.choice = "reject_once";
        assert.deepEqual(await write(editor, "default", "refused"), [1, false]);
    },
    async mode(editor) {
        assert.deepEqual(await write(editor, "acceptEdits", "accepted"), [0, true]);
    },
    async cancel(editor) {
        const waiting = await editor.start();
        setTimeout(() => editor.notify("session/cancel", { sessionId: waiting }), 2000);
        assert.equal((await editor.say(waiting, "EDITOR-WAITS")).stopReason, "cancelled");
    },
    async list(editor) {
        const { sessions } = await editor.request("session/list", { cwd: place.cwd });
        assert.ok(sessions.some((session) => session.sessionId == sessionId));
    },
    async load(editor) {
        await editor.request("session/load", { sessionId, ...place });
        await editor.say(sessionId, "go on");
        assert.match(editor.text, /First.*Second/s);
    },
    async resume(editor) {
        await editor.request("session/resume", { sessionId, ...place });
        await editor.say(sessionId, "go on");
        assert.match(editor.text, /Third/);
    },
};

for (const [name, flow] of Object.entries(flows)) {
    const editor = await connect();
    await flow(editor).then(
        () => console.log("PASSED", name),
        (error) => (console.log("FAILED", name), console.error(name, error)),
    );
    await editor.close();
}
