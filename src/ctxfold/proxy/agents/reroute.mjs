// Sends an agent's model requests through the proxy, whichever provider they are meant for.
// The agent's own settings still choose the URL, and the proxy is told it in the path.

export const proxy = process.env.CTXFOLD_PROXY;
const ENDPOINTS = /\/(messages|responses|chat\/completions)$/;

/**
 * `claim(url, headers)` tells whether a request is the agent's own, and may add headers to it.
 * Returns a function that undoes the rerouting.
 */
export function reroute(claim) {
  const direct = globalThis.fetch;
  let active = true;
  const rerouted = (resource, options) => {
    const url = String(resource);
    if (active && options?.method === "POST" && ENDPOINTS.test(url.split("?")[0])) {
      const headers = new Headers(options.headers);
      if (!url.startsWith(proxy) && claim(url, headers)) {
        return direct(`${proxy}/to/${url.replace("://", "/")}`, { ...options, headers });
      }
    }
    return direct(resource, options);
  };
  globalThis.fetch = Object.assign(rerouted, direct);
  return () => (active = false);
}
