// A second plugin for tests and benchmarks: a tool with recorded output, a witness of the host's
// meter, and the faults that a test asks for in `config`.
import fs from "node:fs";

export const inject = ["tools", "tokenMeter", "sessions"];

export function apply(ctx, config) {
  const log = (entry) => fs.appendFileSync(config.log, `${JSON.stringify(entry)}\n`);
  for (const name of config.tools ?? ["emit"]) {
    ctx.tools.register({
      name,
      description: "Returns recorded output.",
      parameters: { type: "object" },
      output: { schema: { type: "string" }, render: (_, text) => [{ type: "text", text }] },
      isConcurrencySafe: () => true,
      execute(_, { callId }) {
        const { text, failed } = JSON.parse(fs.readFileSync(`${config.outputs}/${callId}.json`, "utf8"));
        if (failed) throw new Error(text);
        return text;
      },
    });
  }
  ctx.on("llm/stream", (request, next) => {
    const session = config.meter && ctx.sessions.get(request.sessionId);
    if (session) {
      const messages = session.deriveMessages();
      const breakdown = ctx.get("sessionProjections").snapshot(session).values.contextBreakdown;
      log({
        measured: ctx.tokenMeter.measure(session).surfaceTokens,
        projected: breakdown.systemTokens + breakdown.messageTokens,
        recomputed: messages.reduce((sum, message) => sum + ctx.tokenMeter.estimateMessage(message), 0),
      });
    }
    return next();
  });
  ctx.on("tools/pre-execute", (exec, next) => {
    if (exec.name !== "compress" || !config.compress) return next();
    if (config.compress === "abort") exec.agent.cancel({ kind: "user" });
    return config.compress === "abort" ? next() : { kind: "ask", reason: "a test asks" };
  });
  if (config.compress === "allow") ctx.on("approval/request", () => "allowed-once", { prepend: true });
  if (config.failDryRun) {
    const measure = ctx.tokenMeter.measure;
    Object.getPrototypeOf(ctx.tokenMeter).measure = function (session, ...rest) {
      if (ctx.sessions.get(session.id) !== session) throw new Error("a changed host");
      return measure.call(this, session, ...rest);
    };
  }
  ctx.on("agent/status", ({ agent, status }) => {
    const line = config.commandAfterTurn;
    if (status !== "idle" || !line || agent.commanded) return;
    agent.commanded = true;
    const execute = () => ctx.get("commands").execute(agent, line, [], new AbortController().signal);
    agent.whenIdle().then(execute).then(({ result }) => log(result), (error) => log({ kind: "threw", text: error.stack }));
  });
  if (config.timeSteps) {
    // Prepended after ctxfold has loaded, the first listener runs just before it; the second is
    // next after it.
    let start;
    ctx.on("agent/created", () => {
      ctx.on("agent/pre-step", (_, next) => ((start = performance.now()), next()), { prepend: true });
    });
    ctx.on("agent/pre-step", ({ agent }, next) => {
      log({ events: agent.session.seq, ms: performance.now() - start });
      return next();
    }, { prepend: true });
  }
}
