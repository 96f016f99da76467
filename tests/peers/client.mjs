// An official SDK as a client. It serves `mdos mcp --agent a` the calls that it is given, and prints what came back.
const [packages, era, calls] = process.argv.slice(2);
const load = (name) => import(`${packages}/@modelcontextprotocol/${name}`);
const isStateless = era === "stateless";
const { Client } = await load(isStateless ? "client/dist/index.mjs" : "sdk/dist/esm/client/index.js");
const { StdioClientTransport } = await load(isStateless ? "client/dist/stdio.mjs" : "sdk/dist/esm/client/stdio.js");

const options = isStateless ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "test", version: "1" }, options);
await client.connect(new StdioClientTransport({ command: "mdos", args: ["mcp", "--agent", "a"] }));
const results = [await client.listTools()];
for (const [name, args] of JSON.parse(calls)) {
  results.push(await client.callTool({ name, arguments: args }));
}
await client.close();
console.log(JSON.stringify(results));
