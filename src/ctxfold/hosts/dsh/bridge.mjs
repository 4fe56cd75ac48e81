// The link to the Python process: one line of JSON each way for every call.
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, isAbsolute, join } from "node:path";

/** The bundle and the `ctxfold` command are installed apart, so each checks the other's version. */
const BRIDGE_VERSION = 2;
const TIMEOUT_MS_PER_MEGABYTE = 1000;
const START_TIMEOUT_MS = 20_000;
const QUICK_RESPAWNS = 3;
const RESPAWN_PAUSE_MS = 60_000;

/** Says how to get a Python side that matches this plugin. A bundle carries the source for it. */
function remedy({ python }) {
  if (python) return 'Correct `python` in its config, or run "ctxfold dsh install" again';
  const source = join(import.meta.dirname, "..", "..", "..", "..");
  return `To get the command, run: pipx install --force "${source}" (with Python 3.11 or later), and restart dsh`;
}

function commandLine({ python }) {
  // -P keeps the working folder, which the agent can write, off Python's import path.
  if (python) return [python, "-P", "-m", "ctxfold.hosts.dsh"];
  // Relative folders are left out for the same reason. pipx and uv install into the last one.
  const folders = [...(process.env.PATH ?? "").split(delimiter), join(homedir(), ".local", "bin")];
  const file = process.platform === "win32" ? "ctxfold.exe" : "ctxfold";
  const found = folders.filter(isAbsolute).map((folder) => join(folder, file)).find(existsSync);
  if (!found) throw new Error(`the ctxfold command is not on dsh's PATH. ${remedy({})}`);
  return [found, "dsh", "serve"];
}

/** Leaves out the members that only repeat a message or serve the page. */
function withoutBulk(event) {
  if (event.type !== "assistant/message" && event.type !== "tool/result") return event;
  return { ...event, data: { ...event.data, stream: undefined, meta: undefined } };
}

/** The Python process: started on demand, and replaced when it dies or hangs. */
export class Bridge {
  failures = 0;
  pausedUntil = 0;
  lastId = 0;

  /** `onLoss` is told when a process that had answered is lost. */
  constructor(config, facts, onLoss) {
    Object.assign(this, { config, facts, onLoss });
  }

  /** Starts the process, and returns what it wants registered. */
  async start() {
    const [program, ...rest] = commandLine(this.config);
    const child = spawn(program, rest, { stdio: ["pipe", "pipe", "inherit"], windowsHide: true });
    const link = (this.link = { child, waiting: new Map(), cursors: new WeakMap() });
    const lose = (why) => this.lose(link, why);
    child.on("error", (error) => lose(`could not start (${error.message})`));
    child.on("exit", (code, signal) => lose(`ended (${signal ?? code})`));
    child.stdin.on("error", () => lose("ended")); // without a listener, EPIPE would kill the host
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
    const { result } = await this.send(link, hello, START_TIMEOUT_MS);
    if (result.version !== BRIDGE_VERSION) {
      this.stop();
      throw new Error(`${program} has another version of ctxfold than the plugin. ${remedy(this.config)}`);
    }
    this.hasAnswered = true;
    return result;
  }

  lose(link, why) {
    if (this.link !== link) return;
    const sequel = this.hasAnswered ? "The agent goes on unmanaged until that is back." : remedy(this.config);
    this.trouble = `its Python process ${why}. ${sequel}`;
    this.stop();
    if (++this.failures > QUICK_RESPAWNS) this.pausedUntil = Date.now() + RESPAWN_PAUSE_MS;
    if (this.hasAnswered) this.onLoss(this.trouble);
  }

  stop() {
    const { link } = this;
    this.link = undefined;
    link?.child.kill("SIGKILL");
    for (const settle of link?.waiting.values() ?? []) settle({ error: this.trouble ?? "it was stopped" });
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
        if (reply.error) reject(new Error(reply.error));
        else resolve(reply);
      });
      link.child.stdin.write(line);
    });
  }

  /** Sends a message, with the session's events that this process has not had yet. */
  async call(session, message) {
    if (Date.now() < this.pausedUntil) throw new Error(this.trouble);
    if (!this.link) this.restarted = this.start();
    const { link } = this;
    await this.restarted;
    if (this.link !== link) throw new Error(this.trouble);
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
    return reply;
  }

  forget(session) {
    const { link } = this;
    if (!link?.cursors.delete(session)) return;
    this.send(link, { method: "forget", session: session.id }).catch(() => {});
  }
}
