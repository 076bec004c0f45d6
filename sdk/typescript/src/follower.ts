// Following one turn's events to their end, over as many connections as that takes.

import type { Answer } from "./answer.js";
import { ApiError, endedEarly, type Failure, fromFailure, TowlineError } from "./errors.js";
import type { Dropped, Numbered, Reply, TurnEvent } from "./events.js";
import type { Http, Request } from "./http.js";
import { INPUT } from "./input.js";
import type { Turn } from "./openapi.js";
import { type RetryPolicy, SILENCE } from "./retry.js";
import { type Abortable, now } from "./time.js";

const ACCEPT = { accept: "text/event-stream" };

type Sent = TurnEvent | ({ type: "ERROR" } & Numbered & Failure);
type Options = Abortable & { history?: boolean };

export class Follower {
  readonly #http: Http;
  readonly #options: Options;
  readonly #retry: RetryPolicy;
  #sessionId: string | undefined;
  #lastId: string | undefined;
  #prompt: string | undefined;
  #hasOpened = false;
  /** Whether `#lastId` is known to be the ID that this turn's next event follows. */
  #knowsTurn = false;
  #hasEnded = false;

  constructor(http: Http, options: Options) {
    this.#http = http;
    this.#options = options;
    this.#retry = http.retries(options.signal);
  }

  /** The events of the turn that `request` starts. It is never sent twice. */
  start(request: Request<typeof INPUT>, prompt: string): AsyncGenerator<TurnEvent, void> {
    this.#prompt = prompt;
    const headers = { ...request.headers, ...ACCEPT };
    const optional = historyQuery(this.#options);
    return this.#follow(() =>
      this.#http.open(INPUT, { ...request, headers, optional, minTimeout: SILENCE }),
    );
  }

  /** The events of a session's latest turn. */
  join(sessionId: string, after: string | undefined): AsyncGenerator<TurnEvent, void> {
    this.#sessionId = sessionId;
    this.#lastId = after;
    return this.#follow(() => this.#resume());
  }

  async *#follow(first: () => Promise<Answer>): AsyncGenerator<TurnEvent, void> {
    let status: Turn["status"] = "running";
    for (let open = first; ; open = () => this.#resume()) {
      try {
        yield* this.#read(await open());
        if (this.#hasEnded || status === "done") return;
        if (status !== "running") {
          this.#hasEnded = true;
          throw new ApiError(`the turn ended as ${status}`, `turn_${status}`);
        }
        // The turn may be over with nothing left to send. It may also have ended just now, so its
        // events are read once more before the status is believed.
        status = (await this.#latest()).status;
        throw endedEarly("the events");
      } catch (error) {
        if (error instanceof TowlineError) error.sessionId = this.#sessionId ?? error.sessionId;
        if (this.#hasEnded || !this.#sessionId) throw error;
        await this.#retry.waitOrThrow(error);
      }
    }
  }

  async *#read(answer: Answer): AsyncGenerator<TurnEvent, void> {
    const opened = now();
    try {
      if (!answer.isEvents) throw await answer.error();
      if (!this.#knowsTurn) await this.#identifyTurn(answer.header("x-resume-after"));
      this.#sessionId ??= answer.sessionId;
      const notices: Dropped[] = [];
      for await (const event of answer.events<Sent>()) {
        this.#retry.reset();
        // Only the event after it tells which turn a notice is about.
        if (event.type === "dropped") {
          notices.push(event);
          continue;
        }
        const dropped = notices.reduce((sum, notice) => sum + notice.count, 0);
        this.#checkNumber(event, dropped);
        for (const notice of notices.splice(0)) yield this.#accept(notice);
        yield this.#accept(event);
        if (this.#hasEnded) return;
      }
    } finally {
      answer.close();
      this.#retry.resetIfSteady(opened);
    }
  }

  #accept(event: Sent): TurnEvent {
    this.#sessionId ??= event.session_id;
    this.#lastId = event.id ?? this.#lastId;
    this.#knowsTurn = true;
    this.#hasEnded = event.type === "OUTPUT" || event.type === "ERROR";
    if (event.type === "ERROR") throw fromFailure(event);
    return event.type === "OUTPUT" ? asAsked(event, this.#options) : event;
  }

  /** The server resumes whichever turn is latest. A later one shows as a gap in the IDs. */
  #checkNumber(event: Sent, dropped: number): void {
    // A caller's `after` may be from an earlier turn.
    if (!this.#knowsTurn || this.#lastId === undefined || event.id === undefined) return;
    // How many events an interrupted turn had is not known, so its end skips far ahead.
    if (event.type === "ERROR" && event.reason === "turn_interrupted" && !dropped) return;
    if (Number(event.id) !== Number(this.#lastId) + 1 + dropped) throw superseded();
  }

  /** Before its first event, a turn is known by the place that its first stream began at. */
  async #identifyTurn(resumeAfter: string | undefined): Promise<void> {
    const isFirst = !this.#hasOpened;
    this.#hasOpened = true;
    if (isFirst && resumeAfter !== undefined) {
      this.#lastId = resumeAfter;
      this.#knowsTurn = true;
    } else if (!isFirst && this.#prompt !== undefined) {
      // An older executor names no place, which leaves only the prompt.
      if ((await this.#latest()).prompt !== this.#prompt) throw superseded();
    }
  }

  #resume(): Promise<Answer> {
    return this.#http.open("GET …/sessions/{sid}/events", {
      id: this.#sessionId,
      headers: this.#lastId === undefined ? ACCEPT : { ...ACCEPT, "last-event-id": this.#lastId },
      optional: historyQuery(this.#options),
      minTimeout: SILENCE,
      signal: this.#options.signal,
    });
  }

  #latest(): Promise<Turn> {
    const request = { id: this.#sessionId, signal: this.#options.signal };
    return this.#http.json("GET …/sessions/{sid}", request);
  }
}

export function historyQuery({ history }: Options): { omit_history?: boolean } {
  return history === false ? { omit_history: true } : {};
}

/** An older executor sends the history whether or not it is wanted. */
export function asAsked<R extends Reply>(reply: R, { history }: Options): R {
  if (history === false) delete reply.session.messages;
  return reply;
}

function superseded(): TowlineError {
  const message =
    "the turn ended while its connection was cut, and the session has begun another; " +
    "if the input had an idempotencyKey, repeat it to get the outcome";
  return new TowlineError(message, "turn_superseded");
}
