// What differs between Node and a browser.

import type { Chunks, Source } from "./source.js";

export interface Outgoing {
  method: string;
  url: URL;
  headers: Record<string, string>;
  /** JSON, or content to send piece after piece. */
  body: string | (Blob | Chunks)[] | undefined;
  signal: AbortSignal;
  /** Takes the count of the content's bytes that have left, and whether that is all. */
  onSent(bytes: number, isAll: boolean): void;
}

export interface Incoming {
  status: number;
  header(name: string): string | undefined;
  body: Chunks;
}

export interface SocketListener {
  onMessage(message: string | Uint8Array): void;
  onPing(): void;
  onClose(): void;
}

export interface RawSocket {
  send(message: string | Uint8Array<ArrayBuffer>): void;
  /** Stops or goes on reading. A browser cannot. */
  setPaused?(isPaused: boolean): void;
}

/** A connection's failures are thrown as `ConnectionLost`, and aborting the signal ends it. */
export interface Platform {
  /** A browser hides pings and refused upgrades, and may repeat a request by itself. */
  isBrowser: boolean;
  send(request: Outgoing): Promise<Incoming>;
  /** Opens a WebSocket, or gives the answer that refused it. */
  connect(
    url: URL,
    token: string | undefined,
    listener: SocketListener,
    signal: AbortSignal,
  ): Promise<RawSocket | Incoming>;
  openFile(path: string): Promise<Source & { name: string }>;
}
