// A plugin for OpenClaw, which setup copies into its home, beside settings.json.
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";

const settings = JSON.parse(readFileSync(new URL("settings.json", import.meta.url), "utf8"));
const HOOK_MS = 10_000; // the hook keeps a far shorter deadline of its own

function reminderFor(error, session) {
  return new Promise((resolve) => {
    const [command, ...options] = settings.hook;
    const hook = execFile(command, options, { timeout: HOOK_MS, cwd: "/" }, (_, said) => resolve(said));
    hook.stdin.on("error", () => {});
    hook.stdin.end(JSON.stringify({ hook_event_name: "PostToolUseFailure", session_id: session, error }));
  }).then((said) => JSON.parse(said).hookSpecificOutput.additionalContext);
}

async function remind({ toolName, result }, context) {
  try {
    // `process` gives the end of a command that went on in the background.
    if (!["exec", "process"].includes(toolName) || !result.details.exitCode) return undefined;
    const output = result.details.aggregated ?? result.content.map((part) => part.text ?? "").join("\n");
    const text = await reminderFor(output, context.sessionId ?? context.sessionKey ?? `${process.pid}`);
    return { result: { ...result, content: [...result.content, { type: "text", text }] } };
  } catch {
    return undefined; // OpenClaw would withhold the command's result
  }
}

export default {
  id: "kbfleet",
  register(api) {
    api.on("before_prompt_build", () => ({ appendSystemContext: settings.instructions }));
    if (settings.hook) api.registerAgentToolResultMiddleware(remind, { runtimes: ["openclaw"] });
  },
};
