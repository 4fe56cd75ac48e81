// dsh's own compaction is never switched off. It is only held back, in memory and step by step,
// so that it acts again the moment that ctxfold does not.

const ORIGINAL = Symbol.for("cordis.original");

export class NativeCompaction {
  /** Sessions whose current step ctxfold has already made fit. */
  held = new WeakSet();
  wrapped = new Set();

  /** `compactNow` takes over /compact. Its last argument runs the host's own. */
  constructor(ctx, compactNow) {
    Object.assign(this, { ctx, compactNow });
    ctx.effect(() => () => {
      for (const service of this.wrapped) {
        delete service.compactIfNeeded;
        delete service.compactNow;
      }
    });
  }

  /** In `web`, each preset has a service of its own. */
  serviceOf(agent) {
    const service = this.ctx.get("agentPresets")?.serviceFor(agent, "compaction") ?? this.ctx.get("compaction");
    return service?.[ORIGINAL] ?? service;
  }

  wrap(agent) {
    const service = this.serviceOf(agent);
    // A method on the object itself is ours or another plugin's, and could not be put back.
    if (!service || ["compactIfNeeded", "compactNow"].some((name) => Object.hasOwn(service, name))) return;
    const { held, compactNow: ours } = this;
    const { compactIfNeeded, compactNow } = service;
    service.compactIfNeeded = async function (agent, trigger, ...rest) {
      if (trigger === "pressure" && held.has(agent.session)) return null;
      return compactIfNeeded.call(this, agent, trigger, ...rest);
    };
    if (ours) {
      service.compactNow = function (agent, signal, commandId) {
        return ours(agent, signal, commandId, () => compactNow.call(this, agent, signal, commandId));
      };
    }
    this.wrapped.add(service);
  }

  hold(agent, isHeld) {
    if (isHeld) {
      this.wrap(agent);
      this.held.add(agent.session);
    } else this.held.delete(agent.session);
  }
}

/** Undoes, for this run, the switch with which ctxfold 0.1.0 turned the host's compaction off. */
export async function reviveNativeCompaction(ctx) {
  if (ctx.get("compaction") || ctx.get("agentPresets")) return;
  for (const entry of ctx.get("loader").entries()) {
    if (entry.options.id === "compaction-basic" && entry.options.disabled) await entry.update({ disabled: null });
  }
}
