import { frontendUrl, headerValue, isInstanceId } from "./address.js";
import { type CreateOptions, Creator, discard, requestFor } from "./creation.js";
import { ApiError, hasReason, TowlineError } from "./errors.js";
import type { Files } from "./files.js";
import { type AnswerOf, Http, SandboxHttp, type Settings } from "./http.js";
import { CreatedInstance, Instance } from "./instance.js";
import type * as api from "./openapi.js";
import { everyItem, type Page } from "./page.js";
import type { Platform } from "./platform.js";
import type { Abortable } from "./time.js";

export interface ClientOptions {
  /** The frontend. */
  url?: string | undefined;
  token?: string | undefined;
  /** Seconds of silence that a connection may have: 60 by default. It does not limit a turn. */
  timeout?: number;
  /** Seconds for which a call that was cut keeps trying to go on: 120 by default. */
  resumeTimeout?: number;
}

export interface ListOptions extends Abortable {
  name?: string;
  namespace?: string;
  labels?: Record<string, string>;
  status?: api.InstanceStatus;
  pageSize?: number;
}

export type Scope = "instances" | "files:read" | "files:write" | "input" | "exec" | "ports";

interface JoinKeyOptions extends Abortable {
  labels?: Record<string, string>;
  maxInstances?: number;
  ttl?: number | string;
  gateway?: Partial<api.Gateway>;
}

interface TokenOptions extends Abortable {
  /** Seconds, or a time such as `"1h"`. */
  ttl: number | string;
  /** The ID of the one instance that it reaches. */
  instance?: string;
  scopes?: readonly Scope[];
  /** The absolute path of the one file that it can download. */
  path?: string;
}

/** What the clients of both entries share. `F` is their instances' `files`. */
export class BaseClient<F extends Files> {
  readonly #settings: Settings;
  readonly #http: Http;
  readonly #creator: Creator;
  readonly #files: (http: SandboxHttp) => F;
  readonly url: string;
  readonly snapshots: Snapshots;

  protected constructor(
    { url, token, timeout = 60, resumeTimeout = 120 }: ClientOptions & { url: string },
    platform: Platform,
    files: (http: SandboxHttp) => F,
  ) {
    if (!(timeout > 0 && resumeTimeout >= 0)) {
      throw new RangeError("timeout must be above zero, and resumeTimeout not below it");
    }
    this.url = frontendUrl(url);
    const bare = headerValue("the token", token ?? "") || undefined;
    this.#settings = { url: this.url, token: bare, timeout, resumeTimeout, platform };
    this.#http = new Http(this.#settings);
    this.#creator = new Creator(this.#http);
    this.#files = files;
    this.snapshots = new Snapshots(this.#http);
  }

  /** An ID needs no request, so it works with a token that may not list instances. */
  async instance(
    idOrName: string,
    { namespace, signal }: Abortable & { namespace?: string } = {},
  ): Promise<Instance<F>> {
    if (isInstanceId(idOrName)) return this.byId(idOrName);
    if (!idOrName) throw new TypeError("the instance's ID or name is empty");
    const { items } = await this.listPage({ name: idOrName, namespace, signal });
    if (!items[0]) throw new ApiError(`instance not found: ${idOrName}`, "instance_not_found", 404);
    if (items.length > 1) {
      const choices = items.map((it) => `${it.instance_id} in ${it.namespace}`).join(", ");
      const message = `several instances are named ${idOrName}; pick one of ${choices}`;
      throw new TowlineError(message, "ambiguous_name");
    }
    return this.byId(items[0].instance_id);
  }

  /** As `instance` with an ID, but with nothing to await. */
  byId(id: string): Instance<F> {
    if (!isInstanceId(id)) throw new TypeError(`${JSON.stringify(id)} is not an instance's ID`);
    const http = new SandboxHttp(this.#settings, id.toLowerCase());
    return new Instance(http, id.toLowerCase(), this.#files(http));
  }

  /**
   * Registers an instance. With an `image`, a `template` or a `snapshot`, the frontend starts a
   * container and this waits until it runs; if it fails, this deletes it and throws the cause.
   * Without, start an executor with its `join` string.
   */
  async create(options: CreateOptions = {}): Promise<CreatedInstance<F>> {
    const { idempotencyKey, signal } = options;
    const { body, isLaunch } = requestFor(options);
    const { instance_id: id, join } = await this.#creator.create(body, idempotencyKey, signal);
    const http = new SandboxHttp(this.#settings, id);
    const created = new CreatedInstance(http, id, this.#files(http), join);
    try {
      if (isLaunch) await created.waitUntilRunning({ signal });
    } catch (error) {
      // A short `idleStop` can pass between two looks, and a repeated key gives an old instance.
      if (hasReason(error, "instance_stopped")) return created;
      if (idempotencyKey === undefined) await discard(this.#http, id);
      throw error;
    }
    return created;
  }

  /** Every instance that matches, oldest first, fetched a page at a time. */
  list(options: ListOptions = {}): AsyncGenerator<api.Instance, void> {
    return everyItem((after) => this.listPage({ ...options, after }));
  }

  async listPage(options: ListOptions & { after?: string } = {}): Promise<Page<api.Instance>> {
    const { name, namespace, status, after, labels = {}, pageSize: limit, signal } = options;
    const label = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
    const query = { name, namespace, status, label, limit, after };
    const page = await this.#http.json("GET /api/agent", { query, signal });
    return { items: page.instances, next: page.next };
  }

  /** The operator's templates that this tenant may use. */
  async templates({ signal }: Abortable = {}): Promise<api.Template[]> {
    return (await this.#http.json("GET /api/templates", { signal })).templates;
  }

  /** One `join` string for many sandboxes, each of which becomes an instance of its own. */
  createJoinKey(options: JoinKeyOptions = {}): Promise<AnswerOf<"POST /api/join-keys">> {
    const { signal, maxInstances, ...rest } = options;
    const json = { ...rest, max_instances: maxInstances };
    return this.#http.json("POST /api/join-keys", { json, signal });
  }

  /** The tenant's keys, without their join strings. */
  async joinKeys({ signal }: Abortable = {}): Promise<api.JoinKey[]> {
    return (await this.#http.json("GET /api/join-keys", { signal })).keys;
  }

  async deleteJoinKey(id: string, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("DELETE /api/join-keys/{key}", { id, signal });
  }

  /** A token no wider than this client's, that ends no later. */
  mintToken({ signal, scopes, ...rest }: TokenOptions): Promise<AnswerOf<"POST /api/tokens">> {
    const json = { ...(scopes && { scope: scopes.join(" ") }), ...rest };
    return this.#http.json("POST /api/tokens", { json, signal });
  }

  /** Ends that token and all that were minted from it. */
  async revokeToken(jti: string, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("POST /api/tokens/revoke", { json: { jti }, signal });
  }

  /** Ends all that were issued before then, this client's too. The operator names `tenant`. */
  async revokeTokens(options: Abortable & { before: Date; tenant?: string }): Promise<void> {
    const json = { before: options.before.getTime() / 1000, tenant: options.tenant };
    await this.#http.json("POST /api/tokens/revoke", { json, signal: options.signal });
  }
}

/** A tenant's snapshots. An instance's `snapshot` takes one. */
export class Snapshots {
  readonly #http: Http;

  constructor(http: Http) {
    this.#http = http;
  }

  /** Oldest first. */
  async list({ signal }: Abortable = {}): Promise<api.Snapshot[]> {
    return (await this.#http.json("GET /api/snapshots", { signal })).snapshots;
  }

  /** Its forks stay. */
  async delete(idOrName: string, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("DELETE /api/snapshots/{snapshot_id}", { id: idOrName, signal });
  }
}
