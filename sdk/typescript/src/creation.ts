// The request that creates an instance: never two for one call, and no option ignored.

import { idempotency, randomId } from "./address.js";
import { hasReason, tooOld } from "./errors.js";
import type { AnswerOf, BodyOf, Http, Request } from "./http.js";
import type { Gateway } from "./openapi.js";
import { refuseUnknown } from "./options.js";
import { isTransient } from "./retry.js";
import type { Abortable } from "./time.js";

const CREATE = "POST /api/agent";
type Body = BodyOf<typeof CREATE>;
type Created = AnswerOf<typeof CREATE>;

export interface CreateOptions extends Abortable {
  name?: string;
  namespace?: string;
  labels?: Record<string, string>;
  /** Seconds, or a time such as `"1h"`, after which it is deleted. */
  ttl?: number | string;
  /** What it may reach through the frontend. */
  gateway?: Partial<Gateway>;
  /** A repeat gives the same instance, so then a failure does not delete it. */
  idempotencyKey?: string;
  image?: string;
  template?: string;
  /** A snapshot's ID or name. */
  snapshot?: string;
  user?: string;
  /** Lets a call's `user` name another user. */
  switchUsers?: boolean;
  workspace?: string;
  env?: Record<string, string>;
  /** In thousandths of a core. */
  cpu?: number;
  /** In MB. */
  memory?: number;
  processes?: number;
  /** Lists of arguments, started at boot. */
  commands?: string[][];
  /** The port that must accept before it is running. */
  readyPort?: number;
  agent?: string;
  agentProtocol?: "text" | "jsonl" | "acp";
  /** Seconds without use, or a time such as `"5m"`, after which it stops until a request comes. */
  idleStop?: number | string;
  network?: "default" | "none";
}

const OPTIONS = [
  ...(["name", "namespace", "labels", "ttl", "gateway", "idempotencyKey", "signal"] as const),
  ...([
    "image",
    "template",
    "snapshot",
    "user",
    "switchUsers",
    "workspace",
    "env",
    "idleStop",
    "network",
  ] as const),
  ...(["cpu", "memory", "processes", "commands", "readyPort", "agent", "agentProtocol"] as const),
];

export function requestFor(options: CreateOptions): { body: Body; isLaunch: boolean } {
  refuseUnknown(options, OPTIONS);
  const { name, namespace, labels, ttl, gateway, image, template, snapshot, idleStop } = options;
  const { user, workspace, env, cpu, memory, processes, commands, readyPort, network } = options;
  const { agent, agentProtocol, switchUsers } = options;
  for (const [option, value] of Object.entries({ image, template, snapshot })) {
    if (value?.trim() === "") throw new TypeError(`${option} is empty`);
  }
  const container: Body | undefined = given({
    runtime_spec: given({
      rootfs: given({ imageurl: image, user }),
      cpu,
      memory,
      processes,
      cmds: commands,
      probes: readyPort === undefined ? undefined : { startup: { tcpSocket: { port: readyPort } } },
      network,
    }),
    workspace,
    env_vars: env && given(env),
    agent: given({ command: agent, protocol: agentProtocol }),
    template,
    snapshot,
    idle_stop: idleStop,
    switch_users: switchUsers,
  });
  if (container && !(image || template || snapshot)) {
    throw new TypeError("a container's options need an image, a template or a snapshot");
  }
  return { body: { name, namespace, labels, ttl, gateway, ...container }, isLaunch: !!container };
}

export class Creator {
  readonly #http: Http;
  #honoursKeys = false;

  constructor(http: Http) {
    this.#http = http;
  }

  async create(json: Body, key: string | undefined, signal?: AbortSignal): Promise<Created> {
    const request = { headers: idempotency(key ?? randomId()), json, signal };
    let created = await this.#sendUntilAnswered(request);
    if (!created) {
      if (key !== undefined) throw tooOld(["idempotencyKey"]);
      // By the time that the answer said so, the container could have used the network.
      if (json.runtime_spec?.network) throw tooOld(["network"]);
      if (json.gateway) throw tooOld(["gateway"]);
      created = await this.#http.json(CREATE, request);
    }
    if (created.ignored?.length) {
      await discard(this.#http, created.instance_id);
      throw tooOld(created.ignored);
    }
    return created;
  }

  /** Sends nothing, and gives nothing, if the frontend would ignore the key. */
  async #sendUntilAnswered(request: Request<typeof CREATE>): Promise<Created | undefined> {
    const retry = this.#http.retries(request.signal);
    // The failure of a try that may have created the instance.
    let lost: unknown;
    for (let isFirst = true; ; isFirst = false) {
      try {
        this.#honoursKeys ||= await this.#askFrontend(request);
        if (!this.#honoursKeys) break;
        return await this.#http.json(CREATE, request).catch((error) => {
          if (!hasReason(error, "unreachable")) lost = error;
          throw error;
        });
      } catch (error) {
        const didNotRun = hasReason(error, "unreachable");
        if (didNotRun && isFirst) throw error;
        await retry.waitOrThrow(didNotRun ? (lost ?? error) : error);
      }
      // What comes back after a failure may be an older frontend.
      this.#honoursKeys = false;
    }
    if (lost) throw lost;
    return undefined;
  }

  /** Whether it honours `Idempotency-Key` here. That came in one release with templates. */
  async #askFrontend({ signal }: Abortable): Promise<boolean> {
    try {
      await this.#http.json("GET /api/templates", { signal });
      return true;
    } catch (error) {
      // A proxy in front may pass only the routes that it knows.
      if (isTransient(error) || !hasReason(error, "route_not_found", "unexpected_response")) {
        throw error;
      }
      return false;
    }
  }
}

/** Deletes an instance that its caller never gets, and so could not delete. */
export async function discard(http: Http, id: string): Promise<void> {
  await http
    .of(id)
    .json("DELETE …")
    .catch(() => {});
}

/** `fields`, unless none of them has a value. */
function given<T extends object>(fields: T): T | undefined {
  return Object.values(fields).some((value) => value !== undefined) ? fields : undefined;
}
