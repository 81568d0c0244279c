// Uses the gateway through the official TypeScript client, once for each kind of handshake.
// Usage: client.cjs PREFIX [COMMAND...]. Without a command it connects to GATEWAY_URL.

const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const [prefix, command, ...args] = process.argv.slice(2);

function transport() {
  if (command) return new StdioClientTransport({ command, args });
  const headers = { Authorization: `Bearer ${process.env.GATEWAY_TOKEN}` };
  return new StreamableHTTPClientTransport(new URL(process.env.GATEWAY_URL), { requestInit: { headers } });
}

async function use(mode) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(transport());
  await client.listTools();
  const call = (name, args, options) => client.callTool({ name: prefix + name, arguments: args }, options);
  let progress = false;
  const sum = (await call("get-sum", { a: 20, b: 30 })).content[0].text;
  const weather = await call("get-structured-content", { location: "Chicago" });
  await call(
    "trigger-long-running-operation",
    { duration: 0.4, steps: 2 },
    { onprogress: () => (progress = true) },
  );
  const prompts = Boolean(command) && (await client.listPrompts()).prompts.length > 0;
  await client.close();
  console.log(
    JSON.stringify({ sum, structured: "temperature" in weather.structuredContent, progress, prompts }),
  );
}

use("auto").then(() => use("legacy"));
