// Connections by node:http. Node's fetch has time limits of its own, which a long turn would meet.

import { once } from "node:events";
import http, { type Agent, type ClientRequest, type IncomingMessage } from "node:http";
import https from "node:https";
import { fromTransport } from "../errors.js";
import type { Incoming, Outgoing, Platform } from "../platform.js";
import type { Chunks } from "../source.js";
import { onAbort } from "../time.js";
import { CHUNK_SIZE, openFile } from "./local.js";

/** How long a WebSocket's other end has to confirm its closing. */
const CLOSING_MS = 2000;

export function node(agent: Agent | undefined): Platform {
  return {
    isBrowser: false,
    openFile,
    send: (request) => send(request, agent),

    async connect(url, token, listener, signal) {
      const { WebSocket } = await import("ws");
      const headers = token ? { authorization: `Bearer ${token}` } : {};
      const socket = new WebSocket(url, { agent, headers, perMessageDeflate: false });
      socket.on("message", (data: Buffer, isBinary) =>
        listener.onMessage(isBinary ? data : data.toString()),
      );
      socket.on("ping", listener.onPing).on("close", listener.onClose);
      return new Promise((resolve, reject) => {
        socket.on("error", (cause) => reject(fromTransport(url, cause, false)));
        socket.on("unexpected-response", (_, response) => resolve(incoming(response, url)));
        socket.on("open", () =>
          resolve({
            send: (message) => socket.send(message),
            setPaused: (isPaused) => (isPaused ? socket.pause() : socket.resume()),
          }),
        );
        onAbort(signal, () => {
          // A close frame follows the input that has been written, and a reset might overtake it.
          if (socket.readyState !== WebSocket.OPEN) return socket.terminate();
          socket.close();
          socket.resume();
          setTimeout(() => socket.terminate(), CLOSING_MS).unref();
        });
      });
    },
  };
}

function send(outgoing: Outgoing, agent: Agent | undefined): Promise<Incoming> {
  const { method, url, headers, body, signal } = outgoing;
  const isTls = url.protocol === "https:";
  const request = (isTls ? https : http).request(url, { method, headers, agent });
  let isConnected = false;
  let response: IncomingMessage | undefined;
  request.on("socket", (socket) => {
    const note = (): void => {
      isConnected = true;
    };
    if (!socket.connecting) note();
    else socket.once(isTls ? "secureConnect" : "connect", note);
  });
  return new Promise((resolve, reject) => {
    request.on("error", (cause) => reject(fromTransport(url, cause, isConnected)));
    request.on("response", (answer) => {
      response = answer;
      resolve(incoming(answer, url));
    });
    onAbort(signal, () => {
      reject(signal.reason);
      // A connection whose exchange is whole can serve the next request.
      if (response?.complete && request.writableFinished) response.resume();
      else request.destroy();
    });
    if (!Array.isArray(body)) {
      request.end(body);
      return;
    }
    write(request, body, outgoing).catch((error) => {
      reject(error);
      if (!response) request.destroy();
    });
  });
}

async function write(
  request: ClientRequest,
  body: (Blob | Chunks)[],
  { onSent, signal }: Outgoing,
): Promise<void> {
  let sent = 0;
  for (const piece of body) {
    for await (const chunk of piece instanceof Blob ? slices(piece) : piece) {
      if (!ArrayBuffer.isView(chunk)) throw new TypeError("a stream must give bytes, not text");
      if (request.destroyed) return;
      if (!request.write(chunk)) await once(request, "drain", { signal });
      sent += chunk.byteLength;
      onSent(sent, false);
    }
  }
  request.end();
  onSent(sent, true);
}

/** A Blob's own stream gives all that is in memory as one chunk, which shows no progress. */
async function* slices(blob: Blob): Chunks {
  for (let at = 0; at < blob.size; at += CHUNK_SIZE) {
    yield new Uint8Array(await blob.slice(at, at + CHUNK_SIZE).arrayBuffer());
  }
}

function incoming(response: IncomingMessage, url: URL): Incoming {
  // Its iterator drops what is buffered when the connection breaks, though that did arrive.
  async function* body(): Chunks {
    try {
      yield* response;
    } catch (cause) {
      for (let rest = response.read(); rest; rest = response.read()) yield rest;
      throw fromTransport(url, cause, true);
    }
  }
  return {
    status: response.statusCode ?? 0,
    header: (name) => response.headers[name]?.toString(),
    body: body(),
  };
}
