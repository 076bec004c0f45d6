import type { Answer } from "./answer.js";
import { endedEarly } from "./errors.js";
import type { Http, QueryOf } from "./http.js";
import { SILENCE } from "./retry.js";

/** `overflow` says that changes were missed, so list `path` again. */
export interface Change {
  type: "ready" | "created" | "modified" | "removed" | "overflow";
  path: string;
}

/** Follows a watch until what it watches is gone. */
export async function* changes(
  http: Http,
  query: QueryOf<"GET …/files/watch">,
  signal: AbortSignal | undefined,
): AsyncGenerator<Change, void> {
  const path = query.path.replace(/\/+\.?(?=\/|$)/g, "") || "/";
  const retry = http.retries(signal);
  let last: Change | undefined;
  for (;;) {
    let answer: Answer | undefined;
    try {
      answer = await http.open("GET …/files/watch", { query, minTimeout: SILENCE, signal });
      retry.reset();
      last = { type: last ? "overflow" : "ready", path };
      yield last;
      for await (last of answer.events<Change>()) yield last;
      if (last.type === "removed" && last.path === path) return;
      throw endedEarly("the watch");
    } catch (error) {
      if (!last) throw error;
      await retry.waitOrThrow(error);
    } finally {
      answer?.close();
    }
  }
}
