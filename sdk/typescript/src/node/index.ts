// The entry for Node, which adds local files and finding a frontend.

import type { Agent } from "node:http";
import { BaseClient, type ClientOptions as BaseOptions } from "../client.js";
import type * as base from "../instance.js";
import { chooseFrontend } from "./discovery.js";
import { LocalFiles } from "./files.js";
import { node } from "./platform.js";

export * from "../exports.js";
export type { Copied, TreeOptions } from "./trees.js";
export type { LocalFiles as Files };
export type Instance = base.Instance<LocalFiles>;
export type CreatedInstance = base.CreatedInstance<LocalFiles>;

export interface ClientOptions extends BaseOptions {
  /** For a private certificate authority or a proxy. Node's global agent by default. */
  agent?: Agent;
}

/** A frontend, and the instances that a token reaches there. */
export class Client extends BaseClient<LocalFiles> {
  /** Without a `url`: `TOWLINE_URL`, or else the login, or else a running `towline dev`. */
  constructor(options: ClientOptions = {}) {
    const settings = { ...options, ...chooseFrontend(options) };
    super(settings, node(options.agent), (http) => new LocalFiles(http));
  }
}
