// Requests to the frontend, typed by its OpenAPI document. Times are in seconds.

import { idempotency, randomId, segment } from "./address.js";
import { Answer } from "./answer.js";
import { ApiError, hasReason, tooOld } from "./errors.js";
import type { Routes } from "./openapi.js";
import type { Platform } from "./platform.js";
import { RetryPolicy } from "./retry.js";
import { Socket } from "./socket.js";
import { type Chunks, type Progress, type Source, sizeOf } from "./source.js";
import type { Abortable } from "./time.js";
import { Watchdog } from "./watchdog.js";

/** What a stop, start, snapshot or wake may take. It can include the pull of an image. */
export const LAUNCHER_TIMEOUT = 900;
/** Of the token in a browser's WebSocket's URL. The socket ends with it, and is opened again. */
const SOCKET_TTL = 300;

/** A method and a path, in which `…` is the instance's own. */
export type Route = keyof Routes;
export type AnswerOf<R extends Route> = Routes[R]["answer"];
export type BodyOf<R extends Route> = Routes[R]["body"];
export type QueryOf<R extends Route> = Routes[R]["query"];

export interface Request<R extends Route> extends Abortable {
  /** For the path's one parameter. */
  id?: string;
  query?: QueryOf<R>;
  /** More of the query. It is left out if the executor is too old for it. */
  optional?: Partial<QueryOf<R>>;
  headers?: Record<string, string>;
  json?: BodyOf<R>;
  body?: readonly Source[];
  onProgress?: Progress | undefined;
  /** The silence that its answer may have, if that is more than the client's `timeout`. */
  minTimeout?: number;
}

export interface Settings {
  url: string;
  token: string | undefined;
  timeout: number;
  resumeTimeout: number;
  platform: Platform;
}

export class Http {
  readonly #settings: Settings;
  readonly #instanceId: string | undefined;

  constructor(settings: Settings, instanceId?: string) {
    this.#settings = settings;
    this.#instanceId = instanceId;
  }

  get platform(): Platform {
    return this.#settings.platform;
  }

  /** For one instance's routes. */
  of(instanceId: string): Http {
    return new Http(this.#settings, instanceId);
  }

  retries(signal: AbortSignal | undefined, limit = Infinity): RetryPolicy {
    return new RetryPolicy(Math.min(this.#settings.resumeTimeout, limit), signal);
  }

  /** The header that makes a request run once, though a browser repeats it after a reset. */
  once(key: string | undefined): Record<string, string> {
    return idempotency(key ?? (this.platform.isBrowser ? randomId() : undefined));
  }

  async json<R extends Route>(route: R, request: Request<R> = {}): Promise<AnswerOf<R>> {
    return (await this.open(route, request)).json();
  }

  /** A successful answer, which the caller must read or close. */
  async open<R extends Route>(route: R, request: Request<R>): Promise<Answer> {
    const hasOptions = Object.values(request.optional ?? {}).some((it) => it !== undefined);
    // A stream could not be sent again after a refusal.
    if (hasOptions && sizeOf(request.body ?? []) !== undefined) {
      try {
        return await this.#send(route, request, { ...request.query, ...request.optional });
      } catch (error) {
        if (!hasReason(error, "executor_too_old")) throw error;
      }
    }
    return this.#send(route, request, request.query);
  }

  /** `scope` is the one that the route needs. */
  async connect<R extends Route>(route: R, scope: string, request: Request<R>): Promise<Socket> {
    const { timeout, platform } = this.#settings;
    let { token } = this.#settings;
    const url = this.#url(route, request.id, request.query);
    const wake = await this.wakeTimeout(request);
    // A browser can only put the token in the URL, which proxies log.
    if (token && platform.isBrowser) {
      const json = { ttl: SOCKET_TTL, instance: this.#instanceId, scope };
      const frontend = new Http(this.#settings);
      ({ token } = await frontend.json("POST /api/tokens", { json, signal: request.signal }));
    }
    return Socket.open(platform, url, token, timeout + wake, request.signal);
  }

  /** How much longer than `timeout` the start of an answer may take. */
  protected async wakeTimeout(_: Abortable): Promise<number> {
    return 0;
  }

  async #send<R extends Route>(route: R, request: Request<R>, query?: object): Promise<Answer> {
    request.signal?.throwIfAborted();
    const { timeout, token, platform } = this.#settings;
    const url = this.#url(route, request.id, query);
    const total = request.body && sizeOf(request.body);
    const headers = { ...request.headers };
    if (token) headers.authorization = `Bearer ${token}`;
    if (request.json) headers["content-type"] = "application/json";
    if (total !== undefined && !platform.isBrowser) headers["content-length"] = String(total);
    const silence = Math.max(timeout, request.minTimeout ?? 0);
    const wake = await this.wakeTimeout(request);
    const watchdog = new Watchdog(url, request.signal);
    let isAnswered = false;
    const expect = (seconds: number): void => {
      if (!isAnswered) watchdog.expect(seconds + wake);
    };
    // A slow source is not a silent server.
    async function* unhurried(chunks: Chunks): Chunks {
      watchdog.rest();
      for await (const chunk of chunks) {
        expect(timeout);
        yield chunk;
        if (!isAnswered) watchdog.rest();
      }
    }
    try {
      const pieces = request.body?.map((source) => source.from(0));
      request.onProgress?.(0, total);
      // Content starts the timer as it leaves, since a browser's `fetch` does not say when it does.
      if (!pieces) expect(silence);
      const incoming = await platform.send({
        method: route.slice(0, route.indexOf(" ")),
        url,
        headers,
        body:
          pieces?.map((it) => (it instanceof Blob ? it : unhurried(it))) ??
          JSON.stringify(request.json),
        signal: watchdog.signal,
        onSent(bytes, isAll) {
          expect(isAll ? silence : timeout);
          if (!isAnswered && bytes) request.onProgress?.(bytes, total);
        },
      });
      isAnswered = true;
      const answer = new Answer(incoming, watchdog, silence);
      if (answer.status < 200 || answer.status > 299) throw await answer.error();
      return answer;
    } catch (error) {
      const cause = isAnswered ? error : watchdog.explain(error);
      watchdog.close();
      throw cause;
    }
  }

  #url(route: Route, id: string | undefined, query: object = {}): URL {
    const path = route
      .slice(route.indexOf(" ") + 1)
      .replace(/\{\w+\}/, () => segment(id))
      .replace("…", `/api/agent/${this.#instanceId}`);
    const url = new URL(this.#settings.url + path);
    for (const [name, values] of Object.entries(query)) {
      for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
    }
    return url;
  }
}

/** Requests into one sandbox, which may have to be woken first if it has an `idle_stop`. */
export class SandboxHttp extends Http {
  /** For the instance's routes that wake nothing. */
  readonly frontend: Http;
  hasIdleStop: boolean | undefined;
  #checksOptions = false;

  constructor(settings: Settings, instanceId: string) {
    super(settings, instanceId);
    this.frontend = this.of(instanceId);
  }

  /**
   * Throws unless the frontend refuses an option that the executor would pass over. One that does
   * so also names the parameters that it does not know.
   */
  async requireChecks(option: string, { signal }: Abortable): Promise<void> {
    if (this.#checksOptions) return;
    const query = { probe: 1 } as QueryOf<"GET …/info">;
    const answer = await this.open("GET …/info", { query, signal });
    await answer.json();
    if (!answer.header("towline-unknown-parameters")) throw tooOld([option]);
    this.#checksOptions = true;
  }

  protected override async wakeTimeout({ signal }: Abortable): Promise<number> {
    try {
      this.hasIdleStop ??=
        (await this.frontend.json("GET …", { signal })).instance.idle_stop != null;
    } catch (error) {
      // After a refusal, the request itself gets the error that suits it.
      if (!(error instanceof ApiError)) throw error;
    }
    return this.hasIdleStop ? LAUNCHER_TIMEOUT : 0;
  }
}
