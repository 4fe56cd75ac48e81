// The wheel's web page does not start, because one of its packages cannot find this one class.
import { registerHooks } from "node:module";

const STAND_IN = "data:text/javascript,export class DirectoryPickerError extends Error {}";

registerHooks({
  resolve(name, context, next) {
    const isMissing =
      name === "@deepseek-ai/dsh-host-directory-picker" && context.parentURL.includes("workspace-controller");
    return isMissing ? { url: STAND_IN, shortCircuit: true } : next(name, context);
  },
});

export function apply() {}
