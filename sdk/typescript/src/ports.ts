// What listens in a sandbox, and the links that open it.

import { TowlineError } from "./errors.js";
import type { Http } from "./http.js";
import type { ListeningPort, Preview } from "./openapi.js";
import type { Abortable } from "./time.js";

interface PreviewOptions extends Abortable {
  /** Seconds, or a time such as `"1h"`. A day by default. */
  ttl?: number | string;
  /** Whether it opens without its secret. */
  public?: boolean;
}

export class Ports {
  readonly #http: Http;

  constructor(http: Http) {
    this.#http = http;
  }

  /** The TCP ports that listen, lowest first. */
  async list({ signal }: Abortable = {}): Promise<ListeningPort[]> {
    return (await this.#http.json("GET …/ports", { signal })).ports;
  }
}

export class Previews {
  readonly #http: Http;
  readonly #ports: Ports;

  constructor(http: Http, ports: Ports) {
    this.#http = http;
    this.#ports = ports;
  }

  /**
   * A link that opens `port` in a browser. Without a port it takes the only one that listens, or
   * the only one of a running command.
   */
  async create(port?: number, { signal, ...rest }: PreviewOptions = {}): Promise<Preview> {
    const json = { ...rest, port: port ?? choosePort(await this.#ports.list({ signal })) };
    return this.#http.json("POST …/previews", { json, signal });
  }

  /** Those that have not ended, without their secrets. */
  async list({ signal }: Abortable = {}): Promise<Preview[]> {
    return (await this.#http.json("GET …/previews", { signal })).previews;
  }

  /** Ends it, with its open connections. */
  async delete(id: string, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("DELETE …/previews/{preview_id}", { id, signal });
  }
}

function choosePort(listening: ListeningPort[]): number {
  const reachable = listening.filter((it) => it.reachable);
  for (const [only, ...others] of [reachable, reachable.filter((it) => it.from_executor)]) {
    if (only && !others.length) return only.port;
  }
  if (reachable.length) {
    const message = `several ports listen; pass one of them: ${describe(reachable)}`;
    throw new TowlineError(message, "ambiguous_port");
  }
  const message = listening.length
    ? `nothing listens where a preview can reach it; bind the app to 127.0.0.1 or to all addresses: ${describe(listening)}`
    : "nothing listens; start the app first, or pass the port that it will use";
  throw new TowlineError(message, "no_port");
}

function describe(ports: ListeningPort[]): string {
  const one = ({ port, process, address }: ListeningPort): string =>
    `${port}${process ? ` (${JSON.stringify(process.name)})` : ""} on ${address}`;
  return ports.map(one).join(", ");
}
