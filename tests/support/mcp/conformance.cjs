// Runs the official conformance suite against GATEWAY_URL, and exits with its status.
//
// The suite sends no token, and calls its tools by fixed names. So it goes through a proxy that adds GATEWAY_TOKEN, and
// the prefix that a configured server's tools have.

const { spawn } = require("node:child_process");
const http = require("node:http");
const path = require("node:path");

const prefixed = (text) => text.replace(/(^|")(test_|greet\b|slow_compute|failing_job)/g, "$1suite__$2");

const proxy = http.createServer(async (request, response) => {
  const body = prefixed(Buffer.concat(await request.toArray()).toString());
  const headers = { ...request.headers, authorization: `Bearer ${process.env.GATEWAY_TOKEN}` };
  headers["content-length"] = Buffer.byteLength(body);
  delete headers["transfer-encoding"];
  if (headers["mcp-name"]) headers["mcp-name"] = prefixed(headers["mcp-name"]);
  const forwarded = http.request(process.env.GATEWAY_URL, { method: request.method, headers }, (answer) => {
    delete answer.headers["content-length"];
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    answer.setEncoding("utf8").on("data", (text) => response.write(text.replaceAll('"suite__', '"')));
    answer.on("close", () => response.end());
  });
  forwarded.on("error", () => response.destroy()).end(body);
  response.on("close", () => forwarded.destroy());
});

proxy.listen(0, "127.0.0.1", () => {
  const suite = path.join(process.env.NODE_PATH, "@modelcontextprotocol/conformance/dist/index.js");
  const url = `http://127.0.0.1:${proxy.address().port}/mcp`;
  const exceptions = path.join(__dirname, "conformance-exceptions.yaml");
  const options = ["--url", url, "--requirements", "2026-07-28", "--expected-failures", exceptions];
  spawn(process.execPath, [suite, "server", ...options], { stdio: "inherit" }).on("exit", (status) =>
    process.exit(status ?? 1),
  );
});
