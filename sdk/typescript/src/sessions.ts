import { unexpected } from "./errors.js";
import type { Reply, TurnEvent } from "./events.js";
import { Follower } from "./follower.js";
import type { Http } from "./http.js";
import type { Turn } from "./openapi.js";
import { everyItem, type Page } from "./page.js";
import type { Abortable } from "./time.js";

export interface FollowOptions extends Abortable {
  /** With `false` the reply has no `session.messages`. */
  history?: boolean;
}

type Paging = Abortable & { pageSize?: number };

/** An instance's sessions, and the turns running in them. */
export class Sessions {
  readonly #http: Http;

  constructor(http: Http) {
    this.#http = http;
  }

  /** The record of its latest turn. */
  get(id: string, { signal }: Abortable = {}): Promise<Turn> {
    return this.#http.json("GET …/sessions/{sid}", { id, signal });
  }

  /** Its history, which has the turns that ended well. */
  async messages(id: string, { signal }: Abortable = {}): Promise<Record<string, unknown>[]> {
    return (await this.#http.json("GET …/sessions/{sid}/messages", { id, signal })).messages ?? [];
  }

  /** Each session, newest first, fetched a page at a time. */
  list(options: Paging = {}): AsyncGenerator<Turn, void> {
    return everyItem((after) => this.listPage({ ...options, after }));
  }

  /** An older executor has one page. */
  async listPage(options: Paging & { after?: string } = {}): Promise<Page<Turn>> {
    const { pageSize: limit = 100, after, signal } = options;
    const page = await this.#http.json("GET …/sessions", { optional: { limit, after }, signal });
    return { items: page.sessions, next: page.next };
  }

  /** The latest turn's events, from its start or after the event with that ID. */
  events(
    id: string,
    options: FollowOptions & { after?: string } = {},
  ): AsyncGenerator<TurnEvent, void> {
    const after = options.after?.toString();
    if (after !== undefined && !/^\d+$/.test(after)) throw new TypeError("after is no event's ID");
    return new Follower(this.#http, options).join(id, after);
  }

  /** The latest turn's reply, with the history. A question holds it up until someone answers. */
  async wait(id: string, options: FollowOptions = {}): Promise<Reply> {
    for await (const event of this.events(id, options)) {
      if (event.type === "OUTPUT") return event;
    }
    throw unexpected("the turn's events ended without its result");
  }

  /** Answers the open question; with `requestId`, only if it is that one. */
  async answer(
    id: string,
    answer: unknown,
    { requestId, signal }: Abortable & { requestId?: string } = {},
  ): Promise<void> {
    const json = { answer: answer ?? null, request_id: requestId };
    await this.#http.json("POST …/sessions/{sid}/answer", { id, json, signal });
  }

  /** Ends the running turn and what it started. */
  async cancel(id: string, { signal }: Abortable = {}): Promise<void> {
    await this.#http.json("POST …/sessions/{sid}/cancel", { id, signal });
  }
}
