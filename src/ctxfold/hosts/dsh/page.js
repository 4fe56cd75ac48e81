// Runs in dsh's web page, and draws each `plugin:ctxfold/notice` record as a row of the chat.
// dsh finds this file through the package.json beside it.
window.__ModuleLoader__.load({
  id: "ctxfold",
  factory(require) {
    const { createElement } = require("react");
    const KIND = "ctxfold-notice";

    const definition = {
      kind: KIND,
      target: "chat",
      match: ({ type, seq }) => (type === "plugin:ctxfold/notice" ? { id: String(seq), role: "start" } : null),
      start: (_, { event }) => ({ seq: event.seq, text: String(event.data.text), level: event.data.level }),
      update: ({ state }) => state,
      buildViewNode({ key, id, state, start }) {
        if (!state) return null;
        // A row that belongs to a turn is folded away with the turn's steps. A warning must not be.
        const location = state.level === "warning" ? { kind: "session" } : start.location;
        return { key, id, kind: KIND, target: "chat", anchorSeq: state.seq, location, visibility: "visible", data: state };
      },
    };

    function Notice({ node: { data } }) {
      const isWarning = data.level === "warning";
      const style = {
        color: `var(--dsw-alias-${isWarning ? "state-error-primary" : "label-tertiary"})`,
        fontSize: 13,
        lineHeight: "20px",
        overflowWrap: "anywhere",
      };
      return createElement("div", { role: isWarning ? "alert" : "status", style }, `ctxfold: ${data.text}`);
    }

    return {
      // Asked for here and not at the top, a service that this dsh lacks cannot hold up its page.
      apply: (ctx) =>
        void ctx.inject(["slots", "uiConversation"], ({ slots, uiConversation }) => {
          uiConversation.events.register(definition);
          const slot = "conversation.chat.node";
          slots.inject(slot, () => slots.register({ name: slot, key: KIND }, Notice));
        }),
    };
  },
});
