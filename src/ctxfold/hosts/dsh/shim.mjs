// The dsh plugin. It relays the host's hooks to a Python process, and does what that process plans.
// It decides only what to do when Python is not there. docs/dsh-protocol.md describes both sides.
import { Bridge } from "./bridge.mjs";
import { NativeCompaction, reviveNativeCompaction } from "./native.mjs";
import { committer, loadHost, textBlocks, writeWarning } from "./writer.mjs";

export const name = "ctxfold";
export const inject = ["tools", "systemPrompt", "tokenMeter", "sessions"];

const FIRST = { prepend: true };
const BUDGET_CODE = "CTXFOLD_BUDGET_EXHAUSTED";

/** Tells the user of trouble: on standard error, and on the page of the conversation concerned. */
class Warnings {
  shown = new WeakMap();

  constructor(ctx) {
    this.ctx = ctx;
  }

  print(text) {
    this.last = text;
    this.ctx.logger.warn(text);
    process.stderr.write(`ctxfold: ${text}\n`);
  }

  /** Says nothing twice in a row, and never throws. */
  tell(session, text) {
    if (text !== this.last) this.print(text);
    if (!this.host || this.shown.get(session) === text) return;
    this.shown.set(session, text);
    try {
      writeWarning(this.host, session, text);
    } catch (error) {
      this.ctx.logger.warn(`a warning was not logged: ${error.message}`);
    }
  }
}

export async function apply(ctx, config) {
  config ??= {};
  const warnings = new Warnings(ctx);
  const facts = { home: ctx.get("profileContext")?.home };
  const bridge = new Bridge(config, facts, (text) => warnings.print(text));
  ctx.effect(() => () => bridge.stop());
  let offer;
  // An installation by 0.1.0 with one of these strategies has the host's compaction switched off.
  const mayBeSwitchedOff = ["summary", "reset"].includes(config.strategy);
  const revive = async (isAbsent) => {
    if (!(offer?.mended || (isAbsent && mayBeSwitchedOff))) return;
    await reviveNativeCompaction(ctx).catch((error) => ctx.logger.warn(error.message));
  };
  try {
    warnings.host = await loadHost(ctx).catch((error) => {
      throw new Error(`this dsh is not supported: ${error.message}. Update dsh to 0.2.1`);
    });
    offer = await bridge.start();
    if (offer.mended) warnings.print(offer.mended);
    if (offer.problem) throw new Error(offer.problem);
    const taken = offer.tools.find((tool) => ctx.tools.get(tool.name));
    if (taken) throw new Error(`another plugin has a tool named "${taken.name}". Set tools.prefix to rename ours`);
  } catch (error) {
    bridge.stop();
    const reason = `not started: ${error.message.replace(/\.$/, "")}. dsh goes on as it would without ctxfold.`;
    return standAside(ctx, warnings, reason, revive);
  }
  relay(ctx, bridge, offer, warnings, revive);
}

/** Offers no tool and edits nothing, but stays loaded so that it can say why. */
function standAside(ctx, warnings, reason, revive) {
  warnings.print(reason);
  ctx.on("agent/pre-step", async ({ agent }, next) => {
    warnings.tell(agent.session, reason);
    await revive(true);
    return next();
  }, FIRST);
  ctx.inject(["commands"], ({ commands }) => {
    commands.register({
      name: "dcp",
      description: "Say why ctxfold has not started",
      input: { hint: "help" },
      handler: () => ({ kind: "error", text: `ctxfold: ${reason}` }),
    });
  });
}

function relay(ctx, bridge, offer, warnings, revive) {
  const commit = committer(ctx, warnings.host);
  const tasks = {
    commit: (agent, plan) => commit(agent.session, plan),
    commitIdle: (agent, plan) =>
      agent.runMaintenance(async () => {
        const outcome = commit(agent.session, plan);
        await ctx.sessions.flush(agent.session);
        return outcome;
      }),
    ask: (agent, request, signal) => askModel(ctx, agent, request, signal),
    async followUp(agent, { message, wait }) {
      agent.followup(message);
      if (wait) await agent.whenIdle();
      return {};
    },
  };

  /** Runs one method in Python, doing each task that it asks for on the way. */
  async function run(agent, method, params, signal) {
    let reply = await bridge.call(agent.session, { method, params });
    while (reply.task) {
      let outcome;
      try {
        signal?.throwIfAborted();
        outcome = await tasks[reply.task](agent, reply.params, signal);
      } catch (error) {
        outcome = { error: String(error?.message ?? error), aborted: signal?.aborted };
      }
      reply = await bridge.call(agent.session, { method: "resume", job: reply.job, outcome });
    }
    for (const { text, isWarning } of reply.notices) {
      if (isWarning) warnings.tell(agent.session, text);
      else process.stderr.write(`ctxfold: ${text}\n`);
    }
    return reply.result;
  }

  /** A hook must never throw: that would fail the turn and drop the user's message. */
  const attempt = (agent, ...call) =>
    run(agent, ...call).catch((error) => warnings.tell(agent.session, error.message));

  /** Runs the host's listeners, and looks again if one of them has rewritten the surface. */
  async function thenOthers(agent, next, lookAgain) {
    const generation = agent.session.surface.replaceGeneration;
    const decision = await next();
    if (agent.session.surface.replaceGeneration !== generation) await lookAgain();
    return decision;
  }

  async function compactNow(agent, signal, commandId, natively) {
    const compact = async () => {
      const outcome = await attempt(agent, "compact", { commandId }, signal);
      await ctx.sessions.flush(agent.session);
      return outcome;
    };
    // The host's own also gives the right answer for an agent that is busy.
    const outcome = agent.status === "idle" ? await agent.runMaintenance(compact) : undefined;
    return outcome === undefined ? natively() : outcome;
  }

  const native = new NativeCompaction(ctx, offer.compacts && compactNow);
  if (offer.compacts) {
    // /compact can be the first thing that happens after a start.
    ctx.on("session/event", (session, { type }) => {
      const agent = type === "command/run" && ctx.get("agents").get(session.id);
      if (agent) native.wrap(agent);
    });
  }

  ctx.on("agent/pre-step", async ({ agent, messages, step, signal }, next) => {
    let plan = await attempt(agent, "step", { messages, step }, signal);
    if (plan) warnings.shown.delete(agent.session); // if the trouble comes back, that is news
    await revive(!plan || offer.isOff);
    native.hold(agent, plan?.holdsNative);
    const consumed = plan?.consumed ?? [];
    const decision = await thenOthers(agent, next, async () => {
      plan = await attempt(agent, "step", { messages, step, again: true }, signal);
    });
    if (decision.kind !== "enter") return decision;
    if (plan?.endsTurn) return { ...decision, messages: [] };
    const kept = decision.messages.filter((message) => !consumed.includes(message.id));
    const callsModel = kept.length > 0 || plan?.callsModel;
    return { ...decision, messages: [...kept, ...(callsModel ? (plan?.notes ?? []) : [])] };
  }, FIRST);

  // By now the host has logged the user's message, so a refusal loses nothing. The host shows it
  // as it shows any failed request.
  if (offer.hasBudget) {
    ctx.on("llm/stream", async function* ({ sessionId, purpose, signal }, next) {
      const agent = !purpose && sessionId && ctx.get("agents").get(sessionId);
      const message = agent && (await attempt(agent, "sending", {}, signal));
      if (message) yield { type: "finish", reason: { kind: "error", failure: { message, code: BUDGET_CODE } } };
      else yield* next();
    }, FIRST);
  }

  ctx.on("agent/request-error", async ({ agent, failure, signal }, next) => {
    if (failure.code === BUDGET_CODE) return undefined;
    if (await attempt(agent, "failed", { failure }, signal)) return { kind: "retry" };
    return thenOthers(agent, next, () => attempt(agent, "rewritten", {}, signal));
  }, FIRST);

  ctx.on("tools/pre-execute", async ({ agent, name, arguments: given, signal }, next) => {
    const text = JSON.stringify(given ?? {});
    const suspect = agent && offer.guarded.some((sign) => text.includes(sign));
    const reason = suspect && (await attempt(agent, "guard", { name, arguments: text }, signal));
    return reason ? { kind: "deny", reason } : next();
  }, FIRST);

  ctx.on("tools/post-execute", async ({ agent, callId, parent, signal }, result, next) => {
    const decision = await next();
    if (!offer.shortens || !agent || parent !== undefined) return decision;
    if (decision.kind !== "accept" || Object.hasOwn(decision, "value")) return decision;
    const content = decision.content ?? result.content;
    const text = await attempt(agent, "arrived", { callId, content, failed: result.isError }, signal);
    return text ? { ...decision, content: textBlocks(text) } : decision;
  }, FIRST);

  ctx.on("session/disposed", (session) => bridge.forget(session));

  if (offer.guidance) ctx.systemPrompt.section({ name: "ctxfold:guidance", order: 900, text: offer.guidance });

  // No tool is marked concurrency-safe, so the host runs each alone, after its usual approval.
  for (const tool of offer.tools) {
    ctx.tools.register({
      ...tool,
      output: { schema: { type: "string" }, render: (_, text) => textBlocks(text) },
      execute: (given, { agent, parent, signal }) =>
        run(agent, "tool", { name: tool.name, arguments: given, nested: parent !== undefined }, signal),
    });
  }

  ctx.inject(["commands"], ({ commands }) => {
    for (const { prefix, ...command } of offer.commands) {
      commands.register({
        ...command,
        handler: ({ agent, rawInput, commandId, signal }) =>
          run(agent, "command", { line: prefix + rawInput, commandId, lastWarning: warnings.last }, signal).catch(
            (error) => ({ kind: "error", text: `ctxfold: ${error.message}` }),
          ),
      });
    }
  });
}

async function askModel(ctx, { session }, { seqs, text, maxTokens }, signal) {
  const { config, tools } = session.requestHeader();
  const prefix = seqs.map((seq) => session.deriveEventMessage(session.eventAt(seq))).filter(Boolean);
  const stream = ctx.get("llm").stream({
    ...config,
    ...(seqs.length ? { tools, toolHistory: session.toolHistory() } : {}),
    maxTokens,
    messages: [...prefix, { role: "user", content: textBlocks(text) }],
    sessionId: session.id,
    purpose: "compaction",
    signal,
  });
  const reply = { text: "" };
  for await (const chunk of stream) {
    if (chunk.type === "text-delta") reply.text += chunk.text;
    else if (chunk.type === "usage") reply.usage = chunk.usage;
    else if (chunk.type === "finish") reply.finish = chunk.reason;
  }
  return reply;
}
