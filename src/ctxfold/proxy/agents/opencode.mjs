// The opencode plugin that points it at the proxy.

import { reroute } from "./reroute.mjs";

reroute((url, headers) => headers.has("x-ctxfold-window"));

export const ctxfold = async () => ({
  "chat.headers": async ({ model }, { headers }) => {
    headers["x-ctxfold-window"] = String(model.limit.input ?? model.limit.context);
  },
});
