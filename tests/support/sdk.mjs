// What the tests' programs for the TypeScript SDK share.
import assert from "node:assert/strict";
import fs from "node:fs";
import * as sdk from "../../target/agent/node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs";
import { z } from "../../target/agent/node_modules/zod/index.js";

export { assert, fs, sdk, z };

const start = (prompt, options) =>
  sdk.query({
    prompt,
    options: { pathToClaudeCodeExecutable: process.env.WRAPPER, stderr: (text) => process.stderr.write(text), ...options },
  });

/** A `canUseTool` that allows everything, and notes the ids of the calls in `asked`. */
export const allow = (asked = []) => async (_name, input, { toolUseID }) => {
  asked.push(toolUseID);
  return { behavior: "allow", updatedInput: input };
};

/** Asserts that a promise fails with a message that matches `pattern`. */
export const rejects = (promise, pattern) => assert.rejects(promise, pattern);

/** Runs one prompt to the end. The SDK throws after a result that is an error, and that is kept as `error`. */
export async function run(options = {}, prompt = "MAIN") {
  const messages = [];
  let error;
  try {
    for await (const message of start(prompt, options)) messages.push(message);
  } catch (thrown) {
    error = thrown;
  }
  const result = messages.findLast((message) => message.type === "result");
  if (!result) throw error ?? new Error("no result");
  return { messages, result, error, init: messages.find((message) => message.subtype === "init") };
}

/** Opens a conversation and calls `talk(query, say)`. `say` sends a prompt, and returns its messages up to the result. */
export async function converse(options, talk) {
  const prompts = new TransformStream();
  const writer = prompts.writable.getWriter();
  const query = start(prompts.readable, options);
  const say = async (content, more = {}) => {
    writer.write({ type: "user", message: { role: "user", content }, parent_tool_use_id: null, session_id: "", ...more });
    const messages = [];
    while (messages.at(-1)?.type !== "result") {
      const { value, done } = await query.next();
      assert.ok(!done, "the stream ended without a result");
      messages.push(value);
    }
    return messages;
  };
  await talk(query, say);
  await writer.close();
  try {
    for await (const _ of query);
  } catch (error) {
    assert.match(error.message, /error result|exited with code/);
  }
}
