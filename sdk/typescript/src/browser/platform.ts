// Connections by what a browser has: fetch, XMLHttpRequest and WebSocket.

import { fromTransport, unexpected } from "../errors.js";
import type { Incoming, Outgoing, Platform } from "../platform.js";
import { type Chunks, gather } from "../source.js";
import { onAbort } from "../time.js";

const REDIRECT = "a redirect, which is never followed";

export const browser: Platform = {
  isBrowser: true,

  async send(request) {
    if (!Array.isArray(request.body)) return byFetch(request, request.body);
    // Over HTTP/1.1 a browser cannot send a stream.
    const pieces = [];
    for (const it of request.body) pieces.push(it instanceof Blob ? it : await gather(it));
    const body = new Blob(pieces);
    const wantsEvents = request.headers.accept === "text/event-stream";
    if (!wantsEvents && typeof XMLHttpRequest !== "undefined") return byXhr(request, body);
    const incoming = await byFetch(request, body);
    request.onSent(body.size, true);
    return incoming;
  },

  connect(url, token, listener, signal) {
    const address = new URL(url.href.replace("http", "ws"));
    if (token) address.searchParams.set("token", token);
    const socket = new WebSocket(address);
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }) =>
      listener.onMessage(typeof data === "string" ? data : new Uint8Array(data));
    return new Promise((resolve, reject) => {
      socket.onopen = () => resolve({ send: (message) => socket.send(message) });
      socket.onclose = () => {
        reject(fromTransport(url, new Error("the WebSocket did not open"), false));
        listener.onClose();
      };
      onAbort(signal, () => {
        reject(signal.reason);
        socket.close();
      });
    });
  },

  openFile() {
    throw new TypeError("a browser has no paths: pass a File, a Blob or { name, data }");
  },
};

async function byFetch(request: Outgoing, body: string | Blob | undefined): Promise<Incoming> {
  const { method, url, headers, signal } = request;
  const init: RequestInit = {
    method,
    headers,
    body,
    signal,
    redirect: "manual",
    cache: "no-store",
  };
  const response = await fetch(url, init).catch((cause) => {
    // A browser does not tell whether it connected, and a GET changes nothing if it did.
    throw fromTransport(url, cause, method !== "GET");
  });
  if (response.type === "opaqueredirect") throw unexpected(REDIRECT);
  return {
    status: response.status,
    header: (name) => response.headers.get(name) ?? undefined,
    body: read(response.body, url),
  };
}

/** Only XMLHttpRequest reports an upload's progress. */
function byXhr({ method, url, headers, signal, onSent }: Outgoing, body: Blob): Promise<Incoming> {
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    const fail = (error: unknown): void => {
      reject(error);
      xhr.abort();
    };
    xhr.open(method, url);
    xhr.responseType = "blob";
    for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
    xhr.upload.onprogress = ({ loaded }) => {
      try {
        onSent(loaded, loaded === body.size);
      } catch (error) {
        fail(error);
      }
    };
    // A File that has changed on disk fails as the network does, and no retry would help.
    xhr.onerror = () =>
      body
        .slice(-1)
        .arrayBuffer()
        .then(() => reject(fromTransport(url, new Error("the upload failed"), true)), reject);
    xhr.onload = () => {
      // A later abort would erase the answer's headers.
      forget();
      if (xhr.responseURL !== url.href) return reject(unexpected("a redirect"));
      resolve({
        status: xhr.status,
        header: (name) => xhr.getResponseHeader(name) ?? undefined,
        body: read((xhr.response as Blob | null)?.stream() ?? null, url),
      });
    };
    onSent(0, !body.size);
    xhr.send(body);
    const forget = onAbort(signal, () => fail(signal.reason));
  });
}

async function* read(body: ReadableStream<Uint8Array> | null, url: URL): Chunks {
  const reader = body?.getReader();
  while (reader) {
    const { done, value } = await reader.read().catch((cause) => {
      throw fromTransport(url, cause, true);
    });
    if (done) return;
    yield value;
  }
}
