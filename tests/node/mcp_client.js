// node mcp_client.js VERSION TARGET CALLS: makes the calls with the TypeScript SDK, and prints their results.
// TARGET is {url, token} or {command, args}, as JSON.
const [version, target, calls] = process.argv.slice(2).map((each) => JSON.parse(each));
const modules =
  version === 1
    ? ["sdk/client/index.js", "sdk/client/stdio.js", "sdk/client/streamableHttp.js"]
    : ["client", "client/stdio"];
const sdk = Object.assign({}, ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))));

const client = new sdk.Client({ name: "tests", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${target.token}` } };
await client.connect(
  target.url
    ? new sdk.StreamableHTTPClientTransport(new URL(target.url), { requestInit })
    : new sdk.StdioClientTransport({ ...target, env: process.env }),
);
// From here on, it holds each result to its tool's outputSchema.
await client.listTools();
const results = [];
for (const call of calls) results.push(await client.callTool(call));
console.log(JSON.stringify(results));
await client.close();
