import { Attachment, type Frame } from "./attachment.js";
import type { Command, CommandOptions } from "./commands.js";
import { TowlineError } from "./errors.js";
import type { Http } from "./http.js";
import { concat, encode } from "./source.js";
import { type Abortable, onAbort } from "./time.js";

const STDIN = Uint8Array.of(0);
/** Well under the 4 MB that a message may hold. */
const PIECE = 512 * 1024;
/** The most input that waits for a lost connection. */
const MAX_UNSENT = 4 * 1024 * 1024;

export type TerminalEvent = Frame;

export interface AttachOptions extends Abortable {
  /** The `position` of an earlier attachment. By default, all the output that is kept comes first. */
  after?: number;
  /** Told each time that the connection is made or lost. */
  onConnection?: ((isConnected: boolean) => void) | undefined;
}

export interface TerminalOptions extends CommandOptions, Omit<AttachOptions, "after"> {
  /** A login shell by default. */
  command?: Command;
  cols?: number;
  rows?: number;
}

/**
 * A live link to a process. Iterate over it, once, for the output as bytes and then the exit: that
 * loop also attaches again after a cut. Leaving it detaches, and the process runs on.
 */
export class Terminal implements AsyncIterable<TerminalEvent> {
  readonly #controller = new AbortController();
  readonly #attachment: Attachment;
  readonly #forgetCaller: () => void;
  readonly #caller: AbortSignal | undefined;
  readonly #events = this.#read();
  #unsent: (string | Uint8Array<ArrayBuffer>)[] = [];
  #unsentSize = 0;
  #size: string | undefined;
  readonly processId: string;

  private constructor(http: Http, id: string, { after = 0, signal, onConnection }: AttachOptions) {
    this.processId = id;
    this.#caller = signal;
    this.#forgetCaller = onAbort(signal, () => this.#controller.abort(signal?.reason));
    this.#attachment = new Attachment(http, id, after, this.#controller.signal);
    this.#attachment.onConnection = (isConnected) => {
      if (isConnected) this.#catchUp();
      onConnection?.(isConnected);
    };
  }

  /** @internal */
  static async attach(http: Http, id: string, options: AttachOptions): Promise<Terminal> {
    const terminal = new Terminal(http, id, options);
    await terminal.#attachment.connect().catch((error) => {
      terminal.close();
      throw error;
    });
    return terminal;
  }

  /** How many bytes of output have been yielded or dropped. */
  get position(): number {
    return this.#attachment.position;
  }

  /** Input during a cut waits for the next connection. What was under way at the cut may be lost. */
  write(data: string | Uint8Array): void {
    const bytes = typeof data === "string" ? encode(data) : data;
    const messages = [];
    for (let at = 0; at < bytes.length; at += PIECE) {
      messages.push(concat([STDIN, bytes.subarray(at, at + PIECE)]));
    }
    this.#send(messages, bytes.length);
  }

  /** Ends its input. A terminal gets Ctrl-D. */
  closeStdin(): void {
    this.#send([JSON.stringify({ type: "eof" })], 1);
  }

  resize(cols: number, rows: number): void {
    this.#size = JSON.stringify({ type: "resize", cols, rows });
    if (this.#attachment.socket?.isOpen) this.#attachment.socket.send(this.#size);
  }

  /** Detaches, and ends the loop. The process runs on. */
  close(): void {
    this.#forgetCaller();
    this.#controller.abort();
  }

  [Symbol.asyncIterator](): AsyncGenerator<TerminalEvent, void> {
    return this.#events;
  }

  async *#read(): AsyncGenerator<TerminalEvent, void> {
    try {
      yield* this.#attachment.frames();
    } catch (error) {
      if (!this.#controller.signal.aborted || this.#caller?.aborted) throw error;
    } finally {
      this.close();
    }
  }

  #send(messages: (string | Uint8Array<ArrayBuffer>)[], size: number): void {
    const { socket } = this.#attachment;
    if (this.#controller.signal.aborted) {
      throw new TowlineError("the terminal is closed", "terminal_closed");
    }
    if (socket?.isOpen) {
      for (const message of messages) socket.send(message);
    } else if (this.#unsentSize + size > MAX_UNSENT) {
      throw new TowlineError("over 4 MB of input would wait for the connection", "too_large");
    } else {
      this.#unsent.push(...messages);
      this.#unsentSize += size;
    }
  }

  #catchUp(): void {
    this.#unsentSize = 0;
    this.#send([...(this.#size ? [this.#size] : []), ...this.#unsent.splice(0)], 0);
  }
}
