// Relays dsh's hooks to a Python process, and commits what that process plans.
// Every decision is made in Python. docs/dsh-protocol.md describes both sides.
import { spawn } from "node:child_process";

export const name = "ctxfold";
export const inject = ["tools", "systemPrompt", "tokenMeter", "sessions"];

const LOG_FORMAT = 4;
const TIMEOUT_MS_PER_MEGABYTE = 1000;
const START_TIMEOUT_MS = 20_000;
const QUICK_RESPAWNS = 3;
const RESPAWN_PAUSE_MS = 60_000;
const textBlocks = (text) => [{ type: "text", text }];

/** The Python process: started on demand, and replaced when it dies or hangs. */
class Bridge {
  failures = 0;
  pausedUntil = 0;
  lastId = 0;

  constructor(config, facts, tell) {
    Object.assign(this, { config, facts, tell });
  }

  start() {
    // -P keeps the working folder, which the agent can write, off Python's import path.
    const child = spawn(this.config.python, ["-P", "-m", "ctxfold.hosts.dsh"], {
      stdio: ["pipe", "pipe", "inherit"],
      windowsHide: true,
    });
    const link = (this.link = { child, waiting: new Map(), cursors: new WeakMap() });
    const lose = (why) => this.lose(link, why);
    child.on("error", (error) => lose(`could not start (${error.message})`));
    child.on("exit", (code, signal) => lose(`ended (${signal ?? code})`));
    child.stdin.on("error", () => lose("ended")); // unheard, EPIPE would kill the host
    let partial = "";
    child.stdout.setEncoding("utf8").on("data", (chunk) => {
      const lines = chunk.split("\n"); // readline would split on U+2028 too
      lines[0] = partial + lines[0];
      partial = lines.pop();
      try {
        for (const reply of lines.map((line) => JSON.parse(line))) link.waiting.get(reply.id)(reply);
      } catch {
        lose("sent something unreadable");
      }
    });
    for (const handle of [child, child.stdin, child.stdout]) handle?.unref?.();
    const hello = { method: "hello", config: this.config, ...this.facts };
    link.ready = this.send(link, hello, START_TIMEOUT_MS);
  }

  lose(link, why) {
    if (this.link !== link) return;
    this.stop();
    if (++this.failures > QUICK_RESPAWNS) this.pausedUntil = Date.now() + RESPAWN_PAUSE_MS;
    this.tell(`its Python process ${why}. The agent goes on unmanaged until that is back.`);
  }

  stop() {
    const { link } = this;
    this.link = undefined;
    link?.child.kill("SIGKILL");
    for (const settle of link?.waiting.values() ?? []) settle({ error: "no answer", told: true });
  }

  send(link, message, timeoutMs = (this.config.timeout_seconds ?? 10) * 1000) {
    const id = ++this.lastId;
    const line = `${JSON.stringify({ id, ...message })}\n`;
    return new Promise((resolve, reject) => {
      const patience = timeoutMs + (line.length / 1e6) * TIMEOUT_MS_PER_MEGABYTE;
      // The second timer lets an answer be read that arrived while the host was blocked.
      let timer = setTimeout(() => {
        timer = setTimeout(() => this.lose(link, "did not answer in time"), 100);
      }, patience);
      link.waiting.set(id, (reply) => {
        clearTimeout(timer);
        link.waiting.delete(id);
        if (reply.error) reject(Object.assign(new Error(reply.error), { told: reply.told }));
        else resolve(reply);
      });
      link.child.stdin.write(line);
    });
  }

  /** Send a message, with the session's events that this process has not had yet. */
  async call(session, message) {
    if (Date.now() < this.pausedUntil) throw Object.assign(new Error("paused"), { told: true });
    if (!this.link) this.start();
    const { link } = this;
    await link.ready;
    const from = link.cursors.get(session) ?? 0;
    link.cursors.set(session, session.seq);
    const events = session.snapshotEvents(from).map(withoutBulk);
    const header = from ? undefined : session.header;
    const reply = await this.send(link, { ...message, session: session.id, from, header, events });
    if (reply.resend) {
      link.cursors.delete(session);
      return this.call(session, message);
    }
    this.failures = 0;
    for (const notice of reply.notices ?? []) this.tell(notice);
    return reply;
  }
}

/** Leave out what only repeats a message or serves the UI. */
function withoutBulk(event) {
  if (event.type !== "assistant/message" && event.type !== "tool/result") return event;
  return { ...event, data: { ...event.data, stream: undefined, meta: undefined } };
}

/** Returns the one function that writes to a log. */
async function committer(ctx) {
  const load = (name) => ctx.get("loader").import(`@deepseek-ai/dsh-${name}`);
  const parts = Promise.all(["session", "session-format-catalog", "compaction"].map(load));
  const host = await parts.then((all) => Object.assign({}, ...all), () => ({}));
  const proven = new WeakSet();
  const isRecord = (event) => event.type.startsWith("plugin:");

  function complete(session, writes) {
    const events = [];
    const at = (seq) => events[seq - session.seq] ?? session.eventAt(seq);
    const price = (seq) => {
      const message = session.deriveEventMessage(at(seq));
      return message ? ctx.tokenMeter.estimateMessage(message) : 0;
    };
    for (let { type, data, options, mask } of writes) {
      if (mask) {
        const old = at(mask.seq).data;
        const content = mask.text === undefined ? at(mask.from).data.message.content : textBlocks(mask.text);
        data = { ...old, message: { ...old.message, content } };
      }
      if (data.shadowedSeqs) {
        data.shadowedTokenCount = data.shadowedSeqs.reduce((sum, seq) => sum + price(seq), 0);
      }
      const event = { type, seq: session.seq + events.length, time: Date.now(), data, ...options };
      events.push(isRecord(event) ? { ...event, ignorable: true } : event);
    }
    return events;
  }

  /** Throws unless the host could load the log with these events at its end. */
  function dryRun(session, planned) {
    const open = [...session.snapshotEvents(), ...planned];
    const events = [...open, ...host.interruptedTurnClosers(open)];
    const header = { delegationDepth: 0, ...session.header };
    const cut = session.inheritedEventCount;
    const catalog = host.sessionFormatCatalog;
    const strict = { recovery: "strict", validation: "current" };
    const restore = catalog.createRestore(catalog.encodeCurrentHeader(header, cut), strict);
    for (const event of events) restore.decodeRow(catalog.encodeCurrentEvent(event));
    restore.finish();
    const projections = ctx.sessions.messageProjections;
    const copy = host.Session.fromRestore(session.id, events, header, cut, "detached", projections);
    ctx.tokenMeter.measure(copy);
    ctx.get("sessionProjections").snapshot(copy);
    const last = copy.surface.nodes.at(-1);
    if (last !== undefined && !host.toolPairingBalancedAfter(copy, last)) {
      throw new Error("a call would be parted from its result");
    }
  }

  // There is no await in here, so nothing can come between the checks and the last append.
  return function commit(session, { seq, inTurn, writes }) {
    if (session.header.version !== LOG_FORMAT) {
      throw new Error(`the log has format ${session.header.version}, not ${LOG_FORMAT}`);
    }
    if (session.seq !== seq) return { stale: true };
    const boundary = ctx.get("sessionProjections").stateOf(session, "turnBoundary");
    if (inTurn !== (boundary.openTurnStartSeq !== null)) throw new Error("the turn state has changed");
    const events = complete(session, writes);
    // A dry run reads the whole log. Every reader skips records, so one run vouches for them all.
    if (!(proven.has(session) && events.every(isRecord))) {
      proven.delete(session);
      dryRun(session, events);
      proven.add(session);
    }
    events.forEach(({ type, data }, index) => {
      if (isRecord({ type })) host.appendPluginRecord(session, type, data);
      else session.append(type, data, writes[index].options);
    });
    return {};
  };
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

export async function apply(ctx, config) {
  let lastNotice;
  const tell = (text) => {
    lastNotice = text;
    ctx.logger.warn(text);
    process.stderr.write(`ctxfold: ${text}\n`);
  };
  const facts = { profile: ctx.get("profileContext")?.name, home: ctx.get("profileContext")?.home };
  const bridge = new Bridge(config, facts, tell);
  ctx.effect(() => () => bridge.stop());
  let offer, commit;
  try {
    bridge.start();
    [{ result: offer }, commit] = await Promise.all([bridge.link.ready, committer(ctx)]);
    const taken = offer.tools.find((tool) => ctx.tools.get(tool.name));
    if (taken) throw new Error(`another plugin has a tool named "${taken.name}"; disable one of the two`);
  } catch (error) {
    bridge.stop();
    return tell(`not started: ${error.message}. Run "ctxfold dsh doctor".`);
  }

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

  /** Run one method in Python, doing each task that it asks for on the way. */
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
    return reply.result;
  }

  /** A hook must never throw: that would fail the turn and drop the user's message. */
  const attempt = (...call) =>
    run(...call).catch((error) => {
      if (!error.told && error.message !== lastNotice) tell(error.message);
    });

  /** Run the host's listeners, and look again if one of them has rewritten the surface. */
  async function thenOthers(agent, next, lookAgain) {
    const generation = agent.session.surface.replaceGeneration;
    const decision = await next();
    if (agent.session.surface.replaceGeneration !== generation) await lookAgain();
    return decision;
  }

  const first = { prepend: true };
  ctx.on("agent/pre-step", async ({ agent, messages, step, signal }, next) => {
    let plan = await attempt(agent, "step", { messages, step }, signal);
    if (plan?.reject) return { kind: "reject" };
    const consumed = plan?.consumed ?? [];
    const decision = await thenOthers(agent, next, async () => {
      plan = await attempt(agent, "step", { messages, step, again: true }, signal);
    });
    if (decision.kind !== "enter") return decision;
    if (plan?.endsTurn) return { ...decision, messages: [] };
    const kept = decision.messages.filter((message) => !consumed.includes(message.id));
    const callsModel = kept.length > 0 || plan?.callsModel;
    return { ...decision, messages: [...kept, ...(callsModel ? (plan?.notes ?? []) : [])] };
  }, first);

  ctx.on("agent/request-error", async ({ agent, failure, signal }, next) => {
    if (await attempt(agent, "failed", { failure }, signal)) return { kind: "retry" };
    return thenOthers(agent, next, () => attempt(agent, "rewritten", {}, signal));
  }, first);

  ctx.on("tools/pre-execute", async ({ agent, name, arguments: given, signal }, next) => {
    const text = JSON.stringify(given ?? {});
    const suspect = agent && offer.guarded && text.includes(offer.guarded);
    const reason = suspect && (await attempt(agent, "guard", { name, arguments: text }, signal));
    return reason ? { kind: "deny", reason } : next();
  }, first);

  ctx.on("tools/post-execute", async ({ agent, callId, parent, signal }, result, next) => {
    const decision = await next();
    if (!offer.shortens || !agent || parent !== undefined) return decision;
    if (decision.kind !== "accept" || Object.hasOwn(decision, "value")) return decision;
    const content = decision.content ?? result.content;
    const text = await attempt(agent, "arrived", { callId, content, failed: result.isError }, signal);
    return text ? { ...decision, content: textBlocks(text) } : decision;
  }, first);

  ctx.on("session/disposed", (session) => {
    const { link } = bridge;
    if (link?.cursors.delete(session)) bridge.send(link, { method: "forget", session: session.id }).catch(() => {});
  });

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
          run(agent, "command", { line: prefix + rawInput, commandId, lastNotice }, signal).catch(
            (error) => ({ kind: "error", text: `ctxfold: ${error.told ? lastNotice : error.message}` }),
          ),
      });
    }
  });

  if (offer.compacts && !ctx.get("compaction")) {
    ctx.provide("compaction", {
      compactNow: (agent, signal, commandId) =>
        agent.runMaintenance(async () => {
          const result = await run(agent, "compact", { commandId }, signal);
          await ctx.sessions.flush(agent.session);
          return result;
        }),
    });
  }
}
