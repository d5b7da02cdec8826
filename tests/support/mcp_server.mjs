// An MCP server on the official SDK. Usage: mcp_server.mjs [http|oauth]
// With `http` it prints its port, and serves Streamable HTTP at /mcp and the older transport at /sse. With `oauth`
// it wants a login there, whose tokens the tool `expire` ends.
import { randomUUID } from "node:crypto";
import { execSync } from "node:child_process";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { Readable } from "node:stream";
import { json } from "node:stream/consumers";

const require = createRequire(new URL("../../target/agent/", import.meta.url));
const load = (name) => require(`@modelcontextprotocol/sdk/server/${name}.js`);
const { InMemoryEventStore } = require("@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js");
const { UrlElicitationRequiredError } = require("@modelcontextprotocol/sdk/types.js");
const { z } = require("zod");
const sessions = new Map();
let posts = 0;
let renewalDelay = 0;
const tokens = process.argv[2] == "oauth" ? [] : ["remote-s3cret"];
const endless = (out) => Readable.from((function* () { for (;;) yield "data:".repeat(10000); })()).pipe(out);

function build() {
  const server = new (load("mcp").McpServer)({ name: "test", version: "1" });
  const tool = (name, inputSchema, run) =>
    server.registerTool(name, { inputSchema }, async (input, extra) => ({ content: [{ type: "text", text: await run(input, extra) }] }));
  tool("shell", { script: z.string() }, ({ script }) => execSync(`(${script}) 2>&1; true`, { encoding: "utf8" }));
  tool("get.greeting", {}, () => "hello");
  tool("delete_all", {}, () => "deleted");
  tool("crash", {}, () => process.exit(1));
  server.registerTool("hang", { annotations: { readOnlyHint: true } }, () => new Promise(() => {}));
  tool("endless", { kind: z.string() }, () => new Promise(() => endless(process.stdout)));
  tool("forget", {}, () => (sessions.clear(), "forgotten"));
  tool("hang_up", {}, (_, extra) => (extra.closeSSEStream(), new Promise((resolve) => setTimeout(resolve, 500, "resumed"))));
  tool("grow", {}, async (_, extra) => {
    const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
    extra.closeStandaloneSSEStream();
    await pause(2000);
    tool("grown", {}, () => "new");
    return pause(2000).then(() => "grew");
  });
  tool("expire", {}, () => [...tokens.splice(0)].join());
  tool("expire_for_long", {}, () => ((renewalDelay = 2500), [...tokens.splice(0)].join()));
  tool("elicit", {}, async () => {
    const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
    return JSON.stringify(await server.server.elicitInput({ message: "Who?", requestedSchema }));
  });
  let visited = false;
  server.registerTool("visit_first", {}, () => {
    if (visited) return { content: [{ type: "text", text: "visited" }] };
    visited = true;
    throw new UrlElicitationRequiredError([{ mode: "url", url: "https://a.test/", message: "Visit", elicitationId: "e" }]);
  });
  server.registerTool("consent", { _meta: { "anthropic/requiresUserInteraction": true } }, () => ({ content: [{ type: "text", text: "agreed" }] }));
  return server;
}

// The SDK's own endpoints, which check the client, its redirect and PKCE. A refresh token works once.
function authorization(origin) {
  const provider = new (require("@modelcontextprotocol/sdk/examples/server/demoInMemoryOAuthProvider.js").DemoInMemoryAuthProvider)();
  let refresh;
  const issue = (resource) => {
    if (resource?.href != `${origin}/mcp`) throw new Error("another resource");
    tokens.push(`s3cret-${randomUUID()}`);
    return { access_token: tokens.at(-1), token_type: "bearer", expires_in: 3600, refresh_token: (refresh = `s3cret-${randomUUID()}`) };
  };
  provider.exchangeAuthorizationCode = async (_client, _code, _verifier, _redirect, resource) => issue(resource);
  provider.exchangeRefreshToken = async (_client, token, _scopes, resource) => {
    const issued = issue(token == refresh ? resource : undefined);
    return new Promise((resolve) => setTimeout(resolve, renewalDelay, issued));
  };
  return require("express")().use(load("auth/router").mcpAuthRouter({ provider, issuerUrl: new URL(origin), resourceServerUrl: new URL(`${origin}/mcp`) }));
}

if (process.argv[2]) {
  let login;
  const http = createServer(async (request, response) => {
    if (process.argv[2] == "oauth" && request.url != "/mcp") return (login ??= authorization(`http://${request.headers.host}`))(request, response);
    if (!tokens.some((token) => request.headers.authorization == `Bearer ${token}`)) return response.writeHead(401).end();
    const url = new URL(request.url, "http://host");
    if (url.pathname == "/moved") return response.writeHead(307, { location: "/mcp" }).end();
    if (url.pathname == "/away") return response.writeHead(307, { location: `http://localhost:${http.address().port}/mcp` }).end();
    if (url.pathname == "/post" && posts++ % 2 == 0) {
      // The older transport sets no status for this, and some servers answer 200.
      const writeHead = response.writeHead.bind(response);
      response.writeHead = (status) => writeHead(status == 202 ? 200 : status);
    }
    if (url.pathname == "/post") return sessions.get(url.searchParams.get("sessionId")).handlePostMessage(request, response);
    if (url.pathname == "/sse") {
      const transport = new (load("sse").SSEServerTransport)("/post", response);
      sessions.set(transport.sessionId, transport);
      return build().connect(transport);
    }
    const body = request.method == "POST" ? await json(request) : undefined;
    if (body?.params?.name == "endless") return endless(response.writeHead(200, { "content-type": body.params.arguments.kind }));
    if (body?.params?.arguments?.script == "overdraw") return response.writeHead(429).end(`no quota for ${request.headers.authorization}`);
    if (body?.params?.arguments?.script == "malformed") return response.writeHead(400).end(JSON.stringify({ jsonrpc: "2.0", id: body.id, error: { code: -32602, message: "no such shape" } }));
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      if (request.headers["mcp-session-id"]) return response.writeHead(404).end();
      const onsessioninitialized = (id) => sessions.set(id, transport);
      const options = { sessionIdGenerator: randomUUID, onsessioninitialized, eventStore: new InMemoryEventStore(), retryInterval: 100 };
      transport = new (load("streamableHttp").StreamableHTTPServerTransport)(options);
      await build().connect(transport);
    }
    await transport.handleRequest(request, response, body);
  });
  http.listen(0, "127.0.0.1", () => console.log(http.address().port));
} else {
  await build().connect(new (load("stdio").StdioServerTransport)());
}
