// Waiting. Times are in seconds.

/** A longer delay would make `setTimeout` fire at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export interface Abortable {
  /** Ends the call, which then throws the signal's `reason`. */
  signal?: AbortSignal | undefined;
}

export function now(): number {
  return performance.now() / 1000;
}

/** Returns what cancels it. */
export function after(seconds: number, action: () => void): () => void {
  const timer = setTimeout(action, Math.min(seconds * 1000, LONGEST_TIMER_MS));
  return () => clearTimeout(timer);
}

/** Acts at once if `signal` has aborted already. Returns what stops listening. */
export function onAbort(signal: AbortSignal | undefined, action: () => void): () => void {
  if (signal?.aborted) action();
  else signal?.addEventListener("abort", action, { once: true });
  return () => signal?.removeEventListener("abort", action);
}

export async function sleep(seconds: number, signal: AbortSignal | undefined): Promise<void> {
  const cancels: (() => void)[] = [];
  await new Promise<void>((wake) => cancels.push(after(seconds, wake), onAbort(signal, wake)));
  for (const cancel of cancels) cancel();
  signal?.throwIfAborted();
}
