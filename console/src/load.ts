// Loading what a view shows, and keeping it fresh.
import { useEffect, useState } from "preact/hooks";
import { isTransient } from "towline";
import { noteRefusal } from "./login.ts";

export const RETRY_MS = 3000;

export interface Load<T> {
  /** The last that was loaded. It outlasts a later failure. */
  value?: T;
  error?: unknown;
  reload(): void;
}

/** Waits that long, and then until the tab is in view. An abort ends the wait, and is no error. */
export function pause(milliseconds: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      if (document.hidden && !signal.aborted) return;
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      document.removeEventListener("visibilitychange", end);
      resolve();
    };
    const timer = setTimeout(() => {
      document.addEventListener("visibilitychange", end);
      end();
    }, milliseconds);
    signal.addEventListener("abort", end);
    if (signal.aborted) end();
  });
}

/** Repeats `attempt` through transient failures, in sight or not, until `signal` aborts it. */
export async function retrying<T>(attempt: () => Promise<T>, signal: AbortSignal): Promise<T> {
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!isTransient(error)) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
    signal.throwIfAborted();
  }
}

/** Runs `work` while the component is there, and afresh when one of `inputs` changes. */
export function useTask(work: (signal: AbortSignal) => Promise<unknown>, inputs: unknown[]): void {
  useEffect(() => {
    const stop = new AbortController();
    work(stop.signal).catch((error) => stop.signal.aborted || reportError(error));
    return () => stop.abort();
  }, inputs);
}

/** `key` names what is loaded. With `everyMs` it is loaded again, that long after each answer. */
export function useLoad<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  everyMs?: number | ((value: T) => number | undefined),
): Load<T> {
  const [state, setState] = useState<{ key: string; value?: T; error?: unknown }>({ key });
  const [round, setRound] = useState(0);
  useTask(
    async (signal) => {
      while (!signal.aborted) {
        let wait: number | undefined;
        try {
          const value = await load(signal);
          if (!signal.aborted) setState({ key, value });
          wait = typeof everyMs === "function" ? everyMs(value) : everyMs;
        } catch (error) {
          if (signal.aborted) return;
          noteRefusal(error);
          setState((old) => ({ key, value: old.key === key ? old.value : undefined, error }));
          wait = isTransient(error) || everyMs !== undefined ? RETRY_MS : undefined;
        }
        if (wait === undefined) return;
        await pause(wait, signal);
      }
    },
    [key, round],
  );
  return { ...(state.key === key ? state : {}), reload: () => setRound((last) => last + 1) };
}

/** Calls `work` for each item, no more than `most` at a time. */
export async function inTurns<T>(
  items: T[],
  most: number,
  work: (item: T) => Promise<unknown>,
): Promise<void> {
  const waiting = items.values();
  const worker = async () => {
    for (const item of waiting) await work(item);
  };
  await Promise.all(Array.from({ length: most }, worker));
}
