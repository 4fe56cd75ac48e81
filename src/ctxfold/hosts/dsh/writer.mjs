// The only code that writes to a session's log. docs/dsh-protocol.md describes what it writes.

const LOG_FORMAT = 4;
const PACKAGES = ["session", "session-format-catalog", "compaction"];
const NEEDED = [
  "Session",
  "appendPluginRecord",
  "interruptedTurnClosers",
  "sessionFormatCatalog",
  "toolPairingBalancedAfter",
];

export const textBlocks = (text) => [{ type: "text", text }];

function requireFormat(format) {
  if (format !== LOG_FORMAT) throw new Error(`its logs have format ${format}, not ${LOG_FORMAT}`);
}

/** Returns the host's own functions for logs. Throws the reason if this host is not supported. */
export async function loadHost(ctx) {
  const load = (name) => ctx.get("loader").import(`@deepseek-ai/dsh-${name}`).catch(() => ({}));
  const host = Object.assign({}, ...(await Promise.all(PACKAGES.map(load))));
  requireFormat(host.SESSION_FORMAT_VERSION);
  const missing = NEEDED.find((name) => !host[name]);
  if (missing) throw new Error(`it has no ${missing}`);
  return host;
}

/** Logs a warning for page.js to show. The model never sees it. */
export function writeWarning(host, session, text) {
  requireFormat(session.header.version);
  host.appendPluginRecord(session, "plugin:ctxfold/notice", { v: 1, level: "warning", text });
}

/** Returns the function that checks and appends what Python has planned. */
export function committer(ctx, host) {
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
    requireFormat(session.header.version);
    if (session.seq !== seq) return { stale: true };
    const boundary = ctx.get("sessionProjections").stateOf(session, "turnBoundary");
    if (inTurn !== (boundary.openTurnStartSeq !== null)) throw new Error("the turn state has changed");
    const events = complete(session, writes);
    // A dry run reads the whole log. Readers skip records, so those need only one run in a session.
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
