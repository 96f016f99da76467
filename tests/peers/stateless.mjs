// The official SDK, refusing all but MCP 2026-07-28. With a port it serves HTTP, and else stdio.
import { createServer } from "node:http";
import { createMcpHandler, fromJsonSchema, McpServer } from "PACKAGES/@modelcontextprotocol/server/dist/index.mjs";
import { serveStdio } from "PACKAGES/@modelcontextprotocol/server/dist/stdio.mjs";

function make() {
  const server = new McpServer({ name: "stateless", version: "1" });
  const inputSchema = fromJsonSchema({ type: "object", properties: { who: { type: "string", "x-mcp-header": "Who" } } });
  server.registerTool("greet", { inputSchema }, ({ who }) => ({ content: [{ type: "text", text: `Hello, ${who}` }] }));
  return server;
}

const port = process.argv[2];
if (port) {
  const handler = createMcpHandler(make, { legacy: "reject" });
  createServer(async (request, response) => {
    const { method, headers } = request;
    const asked = new Request(`http://127.0.0.1:${port}/`, { method, headers, body: request, duplex: "half" });
    const answer = await handler.fetch(asked);
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.text());
  }).listen(Number(port), "127.0.0.1");
} else {
  serveStdio(make, { legacy: "reject" });
}
