// The entry for browsers, and for whatever else has fetch and WebSocket. It imports nothing of Node's.

import { browser } from "./browser/platform.js";
import { BaseClient, type ClientOptions } from "./client.js";
import { Files } from "./files.js";

export * from "./exports.js";
export type { CreatedInstance, Instance } from "./instance.js";
export type { ClientOptions, Files };

/** A frontend, and the instances that a token reaches there. */
export class Client extends BaseClient<Files> {
  /** `url` is the page's own origin by default. */
  constructor(options: ClientOptions = {}) {
    const url = options.url ?? globalThis.location?.origin ?? "";
    super({ ...options, url }, browser, (http) => new Files(http));
  }
}
