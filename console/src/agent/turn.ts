// A turn as the conversation shows it, built from its events. An agent can send any JSON in any field.
import { asText } from "../text/format.ts";
import { nameOf } from "../text/paths.ts";

type Fields = Record<string, unknown>;

export interface Call {
  id: string;
  name: string;
  kind: string;
  command: string;
  diff: string;
  description: string;
  args: string;
}

export interface Tool {
  type: "tool";
  call: Call;
  outcome?: { hasFailed: boolean; output: string; exitCode: string };
}

export interface Question {
  type: "question";
  id: string;
  text: string;
  options: unknown[];
  call: Call;
  /** Empty if it is settled, but this tab does not know how. */
  answer?: string;
}

export type Item =
  | { type: "assistant" | "thinking" | "notice"; text: string }
  | { type: "plan"; entries: { text: string; status: string }[] }
  | { type: "other"; name: string; text: string }
  | Tool
  | Question;

export interface Turn {
  prompt: string;
  files: { name: string; path: string }[];
  status: "running" | "done" | "cancelled" | "failed";
  items: Item[];
  error?: string;
  seconds?: number;
  changes?: { path: string; type: string }[];
  hasMoreChanges?: boolean;
}

function objects(value: unknown): Fields[] {
  return Array.isArray(value) ? value.filter((item) => item && typeof item === "object") : [];
}

export function attachments(files: unknown): Turn["files"] {
  return objects(files).map(({ name, path }) => ({ name: asText(name), path: asText(path) }));
}

function callOf(event: Fields): Call {
  const args = asText(event.args);
  return {
    id: asText(event.tool_id),
    name: asText(event.name),
    kind: asText(event.kind),
    command: asText(event.command),
    diff: asText(event.diff),
    description: asText(event.description),
    args: args === "{}" ? "" : args,
  };
}

/** Changes `turn`, but replaces its items, so that a view can tell which of them are new. */
export function apply(turn: Turn, event: Fields): void {
  const { items } = turn;
  const type = asText(event.type);
  switch (type) {
    case "assistant":
    case "thinking": {
      const last = items.at(-1);
      const text = asText(event.content);
      if (event.delta && last?.type === type)
        items[items.length - 1] = { type, text: last.text + text };
      else items.push({ type, text });
      break;
    }
    case "tool_call":
      items.push({ type: "tool", call: callOf(event) });
      break;
    case "tool_update":
      updateTool(items, event, { call: callOf(event) });
      break;
    case "tool_result":
      endTool(items, event);
      break;
    case "ask_user": {
      const options = Array.isArray(event.options) ? event.options : [];
      const text = asText(event.question);
      items.push({ type: "question", id: asText(event.id), text, options, call: callOf(event) });
      break;
    }
    case "plan": {
      const entries = objects(event.entries).map(({ content, status }) => ({
        text: asText(content),
        status: asText(status),
      }));
      const at = items.findIndex((item) => item.type === "plan");
      items[at < 0 ? items.length : at] = { type, entries };
      break;
    }
    case "notice":
      items.push({ type, text: asText(event.content) });
      break;
    case "dropped":
      items.push({ type: "other", name: "Some steps of this turn are no longer kept", text: "" });
      break;
    case "OUTPUT":
      finish(turn, event);
      break;
    default:
      items.push({ type: "other", name: type, text: asText(event) });
  }
}

function updateTool(items: Item[], event: Fields, change: Partial<Tool>): void {
  const id = asText(event.tool_id);
  const at = items.findLastIndex((item) => item.type === "tool" && item.call.id === id);
  if (at < 0) items.push({ type: "tool", call: callOf(event), ...change });
  else items[at] = { ...(items[at] as Tool), ...change };
}

function endTool(items: Item[], event: Fields): void {
  const exitCode = event.exit_code ? asText(event.exit_code) : "";
  const hasFailed = exitCode !== "" || /fail|error/i.test(asText(event.status));
  updateTool(items, event, { outcome: { hasFailed, output: asText(event.result), exitCode } });
  // No event tells of an answer, but a tool that has ended is not waiting for one.
  const id = asText(event.tool_id);
  const at = items.findLastIndex((item) => item.type === "question" && id && item.call.id === id);
  if (at >= 0) items[at] = { answer: "", ...(items[at] as Question) };
}

function finish(turn: Turn, event: Fields): void {
  const result = asText(event.result);
  const said = turn.items.map((item) => (item.type === "assistant" ? item.text : "")).join("");
  const squeeze = (text: string) => text.replace(/\s+/g, "");
  if (!squeeze(said).includes(squeeze(result)))
    turn.items.push({ type: "assistant", text: result });
  if (event.warning) turn.items.push({ type: "notice", text: asText(event.warning) });
  turn.status = "done";
  turn.files = attachments(event.files);
  turn.seconds = Number(event.duration_ms) / 1000;
  turn.changes = objects(event.changes).map(({ path, type }) => ({
    path: asText(path),
    type: asText(type),
  }));
  turn.hasMoreChanges = event.changes_truncated === true;
}

/** A history holds the prompt and the result of each turn that ended well, and nothing between. */
function turnsOf(messages: unknown): Turn[] {
  const turns: Turn[] = [];
  for (const { role, content } of objects(messages)) {
    const parts =
      typeof content === "string" ? [content] : objects(content).map(({ text }) => asText(text));
    if (role === "user") {
      const reminder = parts.slice(1).find((part) => part.startsWith("<system-reminder>")) ?? "";
      const paths = reminder.match(/(?<=^- )\/.*/gm) ?? [];
      const files = paths.map((path) => ({ name: nameOf(path), path }));
      turns.push({ prompt: parts[0] ?? "", files, status: "done", items: [] });
    } else if (role === "assistant") {
      turns.at(-1)?.items.push({ type: "assistant", text: parts.join("\n\n") });
    }
  }
  return turns;
}

/** The session's history, with the turns that this tab saw whole in place of their outlines. */
export function withHistory(seen: Turn[], messages: unknown): Turn[] {
  const outlines = turnsOf(messages);
  const kept: Turn[] = [];
  for (const turn of seen.toReversed()) {
    if (turn.status === "done") {
      if (outlines.at(-1)?.prompt !== turn.prompt) break;
      outlines.pop();
    }
    kept.unshift(turn);
  }
  return kept.length ? [...outlines, ...kept] : seen;
}
