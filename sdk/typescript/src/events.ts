// What a turn sends. Apart from `OUTPUT`, the content of these is the agent's word.

import type { AnswerOf } from "./http.js";

/** A turn's outcome. `result` is the agent's answer, and `session.messages` the history. */
export type Reply = Omit<Extract<AnswerOf<"POST …/input">, { code: 200 }>, "code" | "status">;

export interface Numbered {
  /** A number that rises through the session. */
  id: string;
  session_id: string;
}

export interface Text extends Numbered {
  type: "assistant" | "thinking";
  content: string;
  /** It is a fragment, to append to the previous one. */
  delta?: boolean;
}

/** A `tool_update` replaces the earlier event with its `tool_id`. */
export interface ToolCall extends Numbered {
  type: "tool_call" | "tool_update";
  tool_id: string;
  name: string;
  args?: unknown;
  kind?: string;
  command?: string;
  /** A unified diff. */
  diff?: string;
  description?: string;
}

export interface ToolResult extends Numbered {
  type: "tool_result";
  tool_id: string;
  status: string;
  result: unknown;
  exit_code?: number;
}

export interface Notice extends Numbered {
  type: "notice";
  severity: string;
  content: string;
}

export interface Plan extends Numbered {
  type: "plan";
  entries: { content: string; status?: string; priority?: string }[];
}

/** A request for permission also has the fields of its tool call. */
export interface Question extends Numbered, Partial<Omit<ToolCall, "type" | keyof Numbered>> {
  type: "ask_user";
  question: string;
  options?: string[];
}

/** That many events are no longer kept. */
export interface Dropped {
  type: "dropped";
  id?: undefined;
  session_id: string;
  count: number;
}

/** The last event of a turn that ended well. */
export interface TurnOutput extends Numbered, Reply {
  type: "OUTPUT";
}

/** An agent of your own may send other types too. */
export type TurnEvent =
  Text | ToolCall | ToolResult | Notice | Plan | Question | Dropped | TurnOutput;
