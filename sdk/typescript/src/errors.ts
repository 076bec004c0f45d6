import type { Reason as ServerReason } from "./openapi.js";

/** Why a call failed. A later frontend may give reasons that are not listed here. */
export type Reason =
  | ServerReason
  | "unreachable"
  | "connection_lost"
  | "timeout"
  | "unexpected_response"
  | "turn_superseded"
  | "file_changed"
  | "not_running"
  | "still_running"
  | "ambiguous_name"
  | "frontend_too_old"
  | "no_frontend"
  | "no_port"
  | "ambiguous_port"
  | "terminal_closed"
  | (string & {});

/** `reason` is stable, for programs; `message` is for people; `status` is HTTP's, if any. */
export class TowlineError extends Error {
  override name = "TowlineError";
  readonly reason: Reason;
  readonly status: number | undefined;
  traceId: string | undefined;
  /** In seconds. */
  retryAfter: number | undefined;
  sessionId: string | undefined;

  constructor(message: string, reason: Reason, status?: number, options?: ErrorOptions) {
    super(message, options);
    this.reason = reason;
    this.status = status;
  }
}

/** The server refused the request, or the turn failed. */
export class ApiError extends TowlineError {
  override name = "ApiError";
}

/** No whole answer came. The request may have run, unless `reason` is `unreachable`. */
export class ConnectionLost extends TowlineError {
  override name = "ConnectionLost";
}

export function hasReason<R extends Reason>(
  error: unknown,
  ...reasons: R[]
): error is TowlineError & { reason: R } {
  return error instanceof TowlineError && reasons.includes(error.reason as R);
}

/** What an event stream or a WebSocket says when it fails. */
export interface Failure {
  code: number;
  reason: Reason;
  message: string;
}

export function fromFailure({ message, reason, code }: Failure): ApiError {
  return new ApiError(message, reason, code);
}

export function unexpected(detail: string, status?: number): ApiError {
  return new ApiError(`not an answer from Towline: ${detail}`, "unexpected_response", status);
}

export function fromTransport(url: URL, cause: unknown, mayHaveRun: boolean): ConnectionLost {
  const { message, code } = cause as { message?: string; code?: string };
  const what = mayHaveRun ? `the connection to ${url.host} broke` : `cannot reach ${url.host}`;
  const reason = mayHaveRun ? "connection_lost" : "unreachable";
  return new ConnectionLost(`${what}: ${message || code}`, reason, undefined, { cause });
}

export function tooOld(options: string[]): TowlineError {
  const message = `this frontend is too old for ${options.join(", ")}; upgrade it`;
  return new TowlineError(message, "frontend_too_old");
}

export function endedEarly(what: string): ConnectionLost {
  return new ConnectionLost(`${what} ended early`, "connection_lost");
}
