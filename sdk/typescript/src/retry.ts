// Which failures are worth another try, and for how long. Times are in seconds.

import { ConnectionLost, hasReason, TowlineError } from "./errors.js";
import { now, sleep } from "./time.js";

/** The server sends something every 15 s, so a longer silence than this is a dead stream. */
export const SILENCE = 45;
const STEADY = 1;
const FIRST_PAUSE = 0.1;
const LONGEST_PAUSE = 5;

/** Retries transient failures, for up to `limit` seconds of them in a row. */
export class RetryPolicy {
  readonly #limit: number;
  readonly #signal: AbortSignal | undefined;
  #failingSince: number | undefined;

  constructor(limit: number, signal: AbortSignal | undefined) {
    this.#limit = limit;
    this.#signal = signal;
  }

  /** Call it on progress: the next failure starts the count afresh. */
  reset(): void {
    this.#failingSince = undefined;
  }

  /** A connection that stayed open for a while was working, even if nothing came over it. */
  resetIfSteady(opened: number): void {
    if (now() - opened >= STEADY) this.reset();
  }

  /** Pauses before the next try, twice as long each time, or gives up with `error`. */
  async waitOrThrow(error: unknown): Promise<void> {
    this.#failingSince ??= now();
    const failing = now() - this.#failingSince;
    if (!isTransient(error) || failing >= this.#limit) throw error;
    await sleep(Math.min(Math.max(failing, FIRST_PAUSE), LONGEST_PAUSE), this.#signal);
  }

  /** Only for what is safe to repeat. */
  async run<T>(attempt: () => Promise<T>): Promise<T> {
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        await this.waitOrThrow(error);
      }
    }
  }
}

/** The reasons that the API marks transient, a broken connection, or a proxy's 502 or 504. */
export function isTransient(error: unknown): boolean {
  if (!(error instanceof TowlineError)) return false;
  return (
    error instanceof ConnectionLost ||
    error.status === 503 ||
    ((error.status === 502 || error.status === 504) && error.reason === "unexpected_response") ||
    hasReason(error, "tunnel_lost", "incomplete_body", "offset_mismatch")
  );
}
