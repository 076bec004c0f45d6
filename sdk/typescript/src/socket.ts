import { Answer } from "./answer.js";
import { endedEarly } from "./errors.js";
import type { Platform, RawSocket } from "./platform.js";
import { SILENCE } from "./retry.js";
import { after, onAbort } from "./time.js";
import { Watchdog } from "./watchdog.js";

/** Reading pauses when this many bytes wait for the caller. */
const PAUSE_AT = 256 * 1024;
/** Where it cannot pause, the socket closes at this many, to be opened again once they are read. */
const CLOSE_AT = 16 * 1024 * 1024;

type Message = string | Uint8Array;

/** A WebSocket whose messages are pulled. */
export class Socket {
  readonly #watchdog: Watchdog;
  readonly #caller: AbortSignal | undefined;
  #raw: RawSocket | undefined;
  #waiting: Message[] = [];
  #size = 0;
  #isOpen = true;
  #wake: (() => void) | undefined;

  private constructor(url: URL, signal: AbortSignal | undefined) {
    this.#watchdog = new Watchdog(url, signal);
    this.#caller = signal;
    onAbort(this.#watchdog.signal, () => this.close());
  }

  static async open(
    platform: Platform,
    url: URL,
    token: string | undefined,
    timeout: number,
    signal: AbortSignal | undefined,
  ): Promise<Socket> {
    signal?.throwIfAborted();
    const socket = new Socket(url, signal);
    const watchdog = socket.#watchdog;
    const listener = {
      onMessage: (message: Message) => socket.#take(message),
      onPing: () => socket.#wake?.(),
      onClose: () => socket.#raw && socket.close(),
    };
    watchdog.expect(timeout);
    const opened = await platform.connect(url, token, listener, watchdog.signal).catch((error) => {
      const cause = watchdog.explain(error);
      socket.close();
      throw cause;
    });
    if ("status" in opened) throw await new Answer(opened, watchdog, timeout).error();
    watchdog.rest();
    socket.#raw = opened;
    return socket;
  }

  get isOpen(): boolean {
    return this.#isOpen;
  }

  send(message: string | Uint8Array<ArrayBuffer>): void {
    this.#raw?.send(message);
  }

  /** What has come, which after a ping is nothing. `undefined` is too long a silence. */
  async receive(): Promise<Message[] | undefined> {
    if (this.#isOpen && !this.#waiting.length) {
      let cancel: (() => void) | undefined;
      const isSilent = await new Promise<boolean>((resolve) => {
        this.#wake = () => resolve(false);
        cancel = after(SILENCE, () => resolve(true));
      });
      cancel?.();
      if (isSilent) return undefined;
    }
    this.#caller?.throwIfAborted();
    const messages = this.#waiting;
    if (!this.#isOpen && !messages.length) throw endedEarly("the WebSocket");
    this.#waiting = [];
    this.#size = 0;
    this.#raw?.setPaused?.(false);
    return messages;
  }

  close(): void {
    if (!this.#isOpen) return;
    this.#isOpen = false;
    this.#watchdog.close();
    this.#wake?.();
  }

  #take(message: Message): void {
    if (!this.#isOpen) return;
    this.#waiting.push(message);
    this.#size += message.length;
    if (this.#size >= PAUSE_AT) this.#raw?.setPaused?.(true);
    if (this.#size >= CLOSE_AT) this.close();
    this.#wake?.();
  }
}
