// A process's WebSocket, opened again after each cut from the byte that it had reached.

import { ApiError, endedEarly, type Failure, fromFailure, hasReason } from "./errors.js";
import type { Http } from "./http.js";
import type { Process } from "./openapi.js";
import type { Socket } from "./socket.js";
import { now } from "./time.js";

const STDOUT = 1;

export interface Exit extends Omit<Process, "process_id" | "command" | "status" | "returncode"> {
  type: "exit";
  returncode: number;
  /** A child still held the output, so more may have followed. */
  incomplete?: boolean;
}

/** `dropped` counts the bytes of output that are no longer kept. */
export type Frame =
  { type: "stdout" | "stderr"; data: Uint8Array } | { type: "dropped"; bytes: number } | Exit;

export class Attachment {
  readonly #http: Http;
  readonly #id: string;
  readonly #signal: AbortSignal | undefined;
  /** The number of the next byte of output. */
  position: number;
  socket: Socket | undefined;
  onConnection: ((isConnected: boolean) => void) | undefined;

  constructor(http: Http, id: string, after: number, signal: AbortSignal | undefined) {
    this.#http = http;
    this.#id = id;
    this.#signal = signal;
    this.position = after;
  }

  async connect(): Promise<Socket> {
    const request = { id: this.#id, signal: this.#signal };
    const query = { after: this.position };
    try {
      this.socket = await this.#http.connect("GET …/processes/{pid}/attach", "exec", {
        ...request,
        query,
      });
    } catch (error) {
      if (!(this.#http.platform.isBrowser && hasReason(error, "unreachable"))) throw error;
      // A browser hides why, and the same refusal or failure comes to a plain request.
      await this.#http.json("GET …/processes/{pid}", request);
      if (this.socket) throw error;
      throw new ApiError(
        "the frontend answers, but no WebSocket gets through",
        "websocket_required",
      );
    }
    this.onConnection?.(true);
    return this.socket;
  }

  /** The output, up to the exit. */
  async *frames(): AsyncGenerator<Frame, void> {
    const retry = this.#http.retries(this.#signal);
    for (let socket = this.socket; ; socket = undefined) {
      let opened = Infinity;
      try {
        socket ??= await this.connect();
        opened = now();
        for (;;) {
          for (const message of (await socket.receive()) ?? (await this.#checkSilence())) {
            this.#signal?.throwIfAborted();
            const frame = this.#parse(message);
            retry.reset();
            if (frame) yield frame;
            if (frame?.type === "exit") return;
          }
        }
      } catch (error) {
        socket?.close();
        if (socket && !this.#signal?.aborted) this.onConnection?.(false);
        retry.resetIfSteady(opened);
        await retry.waitOrThrow(error);
      } finally {
        socket?.close();
      }
    }
  }

  /** A browser hides pings, so there a silent socket is dead only if it has missed something. */
  async #checkSilence(): Promise<never[]> {
    if (this.#http.platform.isBrowser) {
      const request = { id: this.#id, query: { after: this.position }, signal: this.#signal };
      const page = await this.#http.json("GET …/processes/{pid}/output", request);
      if (page.next <= this.position && page.returncode === null) return [];
    }
    throw endedEarly("the WebSocket");
  }

  #parse(message: string | Uint8Array): Frame | undefined {
    if (typeof message !== "string") {
      this.position += message.length - 1;
      return { type: message[0] === STDOUT ? "stdout" : "stderr", data: message.subarray(1) };
    }
    const sent: Frame | ({ type: "error" } & Failure) = JSON.parse(message);
    if (sent.type === "error") throw fromFailure(sent);
    if (sent.type === "dropped") this.position += sent.bytes;
    return sent.type === "dropped" || sent.type === "exit" ? sent : undefined;
  }
}
