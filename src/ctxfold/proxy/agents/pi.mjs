// The pi extension that points it at the proxy, and offers the tools of the proxy's MCP server.

import { proxy, reroute } from "./reroute.mjs";

async function ask(method, params, signal) {
  const reply = await fetch(`${proxy}/mcp`, {
    method: "POST",
    headers: { "content-type": "application/json", accept: "application/json, text/event-stream" },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    signal,
  });
  const { result, error } = await reply.json();
  if (error) throw new Error(`ctxfold: ${error.message}`);
  return result;
}

export default async function (pi) {
  let stop;
  pi.on("session_start", (event, context) => {
    stop?.();
    stop = reroute((url, headers) => {
      const { model, sessionManager } = context;
      if (!model || !url.startsWith(model.baseUrl)) return false;
      headers.set("x-ctxfold-pi-session", sessionManager.getSessionId());
      headers.set("x-ctxfold-window", model.contextWindow);
      return true;
    });
  });
  pi.on("session_shutdown", () => void stop?.());

  for (const { name, description, inputSchema } of (await ask("tools/list")).tools) {
    pi.registerTool({
      name: `ctxfold_${name}`,
      label: name,
      description,
      parameters: inputSchema,
      async execute(id, given, signal) {
        const call = { name, arguments: given, _meta: { "ctxfold/callId": id.split("|")[0] } };
        const { content, isError } = await ask("tools/call", call, signal);
        if (isError) throw new Error(content[0].text);
        return { content, details: {} };
      },
    });
  }
}
