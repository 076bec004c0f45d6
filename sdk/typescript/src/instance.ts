/// <reference lib="esnext.disposable" preserve="true" />

import {
  type Command,
  type Completed,
  type ExecEvent,
  type ExecOptions,
  exec,
  execStream,
} from "./commands.js";
import { ApiError, hasReason, TowlineError } from "./errors.js";
import type { Question, Reply, TurnEvent } from "./events.js";
import type { Files } from "./files.js";
import { asAsked, Follower, historyQuery } from "./follower.js";
import { type AnswerOf, type Http, LAUNCHER_TIMEOUT, type SandboxHttp } from "./http.js";
import { INPUT, type InputOptions, inputRequest } from "./input.js";
import type * as api from "./openapi.js";
import { Ports, Previews } from "./ports.js";
import { Processes } from "./processes.js";
import { Sessions } from "./sessions.js";
import type { Terminal, TerminalOptions } from "./terminal.js";
import { type Abortable, now, sleep } from "./time.js";

export type Info = AnswerOf<"GET …/info">;
export type Stats = AnswerOf<"GET …/stats">;

// Seconds between two looks at an instance that is not running yet.
const SHORTEST_PAUSE = 0.005;
const LONGEST_PAUSE = 1;

/** One sandbox: its record, its agent, and the way to its files, sessions, processes and ports. */
export class Instance<F extends Files = Files> {
  readonly #sandbox: SandboxHttp;
  readonly #frontend: Http;
  readonly id: string;
  readonly files: F;
  readonly processes: Processes;
  readonly sessions: Sessions;
  readonly ports: Ports;
  readonly previews: Previews;

  constructor(http: SandboxHttp, id: string, files: F) {
    this.#sandbox = http;
    this.#frontend = http.frontend;
    this.id = id;
    this.files = files;
    this.processes = new Processes(http);
    this.sessions = new Sessions(http);
    this.ports = new Ports(http);
    this.previews = new Previews(http.frontend, this.ports);
  }

  /** Runs a shell command or a list of arguments. Its failure or timeout does not throw. */
  exec(command: Command, options: ExecOptions & { maxOutput?: number } = {}): Promise<Completed> {
    return exec(this.#sandbox, command, options);
  }

  /** Yields a command's output as it comes, and then its exit. Leaving early kills it. */
  execStream(command: Command, options: ExecOptions = {}): AsyncGenerator<ExecEvent, void> {
    return execStream(this.#sandbox, command, options);
  }

  /** Starts a login shell, or `command`, on a terminal, and attaches to it. */
  async terminal(options: TerminalOptions = {}): Promise<Terminal> {
    const { command, cols = 80, rows = 24, onConnection, ...rest } = options;
    const id = await this.processes.start(command, { ...rest, pty: { cols, rows } });
    return this.processes.attach(id, { onConnection, signal: rest.signal }).catch(async (error) => {
      // Its caller never learns of the process.
      await this.processes.kill(id).catch(() => {});
      throw error;
    });
  }

  /** Runs one turn, however long it takes. The agent's questions are declined. */
  async input(prompt: string, options: InputOptions = {}): Promise<Reply> {
    const request = await inputRequest(this.#sandbox, prompt, options);
    const patient = { ...request, minTimeout: Infinity, optional: historyQuery(options) };
    return asAsked((await this.#sandbox.json(INPUT, patient)) as Reply, options);
  }

  /**
   * Runs one turn and yields its events, each once, across lost connections. The last is `OUTPUT`,
   * and a turn that fails throws. Leaving early does not cancel it.
   */
  async *stream(prompt: string, options: InputOptions = {}): AsyncGenerator<TurnEvent, void> {
    const request = await inputRequest(this.#sandbox, prompt, options);
    yield* new Follower(this.#sandbox, options).start(request, prompt);
  }

  /** Starts a turn, and returns its session's ID without waiting. */
  async startTurn(prompt: string, options: Omit<InputOptions, "history"> = {}): Promise<string> {
    const request = await inputRequest(this.#sandbox, prompt, options);
    request.headers = { ...request.headers, prefer: "respond-async" };
    return (await this.#sandbox.json(INPUT, request)).session_id;
  }

  /** Answers an `ask_user` event with any JSON value. */
  answer(question: Question, answer: unknown, { signal }: Abortable = {}): Promise<void> {
    return this.sessions.answer(question.session_id, answer, { requestId: question.id, signal });
  }

  /** What the executor says of itself. */
  info({ signal }: Abortable = {}): Promise<Info> {
    return this.#sandbox.json("GET …/info", { signal });
  }

  /** Its use of CPU, memory and disk. Asking is not activity, and does not wake it. */
  stats({ signal }: Abortable = {}): Promise<Stats> {
    return this.#frontend.json("GET …/stats", { signal });
  }

  /** What the frontend knows of it now. */
  async record({ signal }: Abortable = {}): Promise<api.Instance> {
    const { instance } = await this.#frontend.json("GET …", { signal });
    this.#sandbox.hasIdleStop = instance.idle_stop != null;
    return instance;
  }

  /** Throws the cause if the instance fails or is stopped, or after `timeout` seconds. */
  async waitUntilRunning(options: Abortable & { timeout?: number } = {}): Promise<void> {
    const { timeout = Infinity, signal } = options;
    for (const began = now(); ; ) {
      const retry = this.#frontend.retries(signal, timeout - (now() - began));
      const { status, status_reason } = await retry.run(() => this.record({ signal }));
      if (status === "running") return;
      const message = `instance ${this.id} is ${status}${status_reason ? `: ${status_reason}` : ""}`;
      if (status === "failed" || status === "stopped") {
        throw new ApiError(message, `instance_${status}`);
      }
      const waited = now() - began;
      if (waited >= timeout) throw new TowlineError(message, "not_running");
      // So the pauses add at most a tenth to the wait.
      await sleep(Math.min(Math.max(waited / 10, SHORTEST_PAUSE), LONGEST_PAUSE), signal);
    }
  }

  /** Starts a stopped or failed sandbox, and returns its record once it runs. */
  start({ signal }: Abortable = {}): Promise<api.Instance> {
    return this.#changeStatus("POST …/start", signal);
  }

  /** Stops a launched sandbox and keeps its files. Only `start` brings it back. */
  stop({ signal }: Abortable = {}): Promise<api.Instance> {
    return this.#changeStatus("POST …/stop", signal);
  }

  /** Saves its files and settings for `create({ snapshot })`. It goes on running. */
  snapshot({ name, signal }: Abortable & { name?: string } = {}): Promise<api.Snapshot> {
    const request = { json: { name }, minTimeout: LAUNCHER_TIMEOUT, signal };
    return this.#frontend.json("POST …/snapshots", request);
  }

  /** Moves its deletion to `ttl` from now. With `null` it never expires. */
  async renew(ttl: number | string | null, { signal }: Abortable = {}): Promise<void> {
    // The route takes no `ttl` to mean never, and JSON would turn NaN into null.
    if (ttl !== null && !ttl) throw new TypeError("ttl must be a time above zero, or null");
    await this.#frontend.json("POST …/renew", { json: { ttl }, signal });
  }

  /** Replaces what it may reach, at once. `{}` takes everything away. */
  async setGateway(json: Partial<api.Gateway>, { signal }: Abortable = {}): Promise<api.Gateway> {
    return (await this.#frontend.json("PUT …/gateway", { json, signal })).gateway;
  }

  /** Returns a new join string. The old one and its tunnel stop working. */
  async rotate({ signal }: Abortable = {}): Promise<string> {
    return (await this.#frontend.json("POST …/rotate", { signal })).join;
  }

  async delete({ signal }: Abortable = {}): Promise<void> {
    await this.#frontend.json("DELETE …", { signal });
  }

  async #changeStatus(
    route: "POST …/start" | "POST …/stop",
    signal: AbortSignal | undefined,
  ): Promise<api.Instance> {
    const ask = () => this.#frontend.json(route, { minTimeout: LAUNCHER_TIMEOUT, signal });
    for (const deadline = now() + LAUNCHER_TIMEOUT; ; await sleep(LONGEST_PAUSE, signal)) {
      try {
        return (await this.#frontend.retries(signal).run(ask)).instance;
      } catch (error) {
        // It is still under way, and asking again waits for the same change.
        if (!hasReason(error, "launcher_timeout") || now() >= deadline) throw error;
      }
    }
  }
}

/** A new instance, with its `join` string. `await using` deletes it at the end of the block. */
export class CreatedInstance<F extends Files = Files> extends Instance<F> {
  #join: string;

  constructor(http: SandboxHttp, id: string, files: F, join: string) {
    super(http, id, files);
    this.#join = join;
  }

  /** A secret: all that an executor needs to connect as this instance. */
  get join(): string {
    return this.#join;
  }

  override async rotate(options?: Abortable): Promise<string> {
    this.#join = await super.rotate(options);
    return this.#join;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.delete().catch((error) => {
      if (!hasReason(error, "instance_not_found")) throw error;
    });
  }
}
