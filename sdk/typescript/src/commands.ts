// A command that runs for as long as its caller waits.

import { endedEarly, type Failure, fromFailure } from "./errors.js";
import type { AnswerOf, Http, SandboxHttp } from "./http.js";
import { SILENCE } from "./retry.js";
import type { Abortable } from "./time.js";

const EXEC = "POST …/exec";
// The server's default, and what an answer gets beyond it for a tunnel to come back.
const TIMEOUT = 300;
const SLACK = 60;

/** A line for `/bin/sh`, or a list of arguments. */
export type Command = string | string[];

export interface CommandOptions extends Abortable {
  /** A relative path starts at the workspace. */
  cwd?: string;
  env?: Record<string, string>;
  /** Whom to run it as, where the executor can switch users. */
  user?: string;
  /** Seconds after which it is killed. */
  timeout?: number;
}

export interface ExecOptions extends CommandOptions {
  stdin?: string;
}

/** Death by signal N is a `returncode` of `-N`. */
export type Completed = AnswerOf<typeof EXEC>;

export type ExecEvent =
  | { type: "stdout" | "stderr"; data: string }
  | ({ type: "exit" } & Omit<Completed, "code" | "stdout" | "stderr" | "truncated">);

export function exec(
  http: Http,
  command: Command,
  { signal, maxOutput, ...rest }: ExecOptions & { maxOutput?: number },
): Promise<Completed> {
  const json = { ...rest, command, max_output: maxOutput };
  return http.json(EXEC, { json, minTimeout: (rest.timeout ?? TIMEOUT) + SLACK, signal });
}

export async function* execStream(
  http: SandboxHttp,
  command: Command,
  { signal, ...rest }: ExecOptions,
): AsyncGenerator<ExecEvent, void> {
  await http.requireChecks("execStream", { signal });
  const headers = { accept: "text/event-stream" };
  const json = { ...rest, command };
  const answer = await http.open(EXEC, { json, headers, minTimeout: SILENCE, signal });
  for await (const event of answer.events<ExecEvent | ({ type: "error" } & Failure)>()) {
    if (event.type === "error") throw fromFailure(event);
    yield event;
    if (event.type === "exit") return;
  }
  throw endedEarly("the command's output");
}
