// Views are named in the fragment, so they work under any path prefix and stay out of servers' logs.
import { signal } from "@preact/signals";

export interface Route {
  path: string[];
  query: URLSearchParams;
}

type Query = Record<string, string | number | undefined>;

function read(): Route {
  const [, path = "", query = ""] = /^#\/([^?]*)\??(.*)/.exec(location.hash) ?? [];
  return { path: path.split("/").filter(Boolean), query: new URLSearchParams(query) };
}

export const route = signal(read());

addEventListener("hashchange", () => {
  route.value = read();
});

export function href(path: string[], query: Query = {}): string {
  const given = Object.entries(query).filter(([, value]) => value);
  const text = new URLSearchParams(given.map(([name, value]) => [name, `${value}`])).toString();
  return `#/${path.join("/")}${text && `?${text.replaceAll("%2F", "/")}`}`;
}

export function instanceHref(id: string, view?: string, query?: Query): string {
  return href(["instances", id, ...(view ? [view] : [])], query);
}

export function go(target: string): void {
  location.hash = target;
}

/** Without a new entry in the browser's history. */
export function replace(target: string): void {
  history.replaceState(null, "", target);
  route.value = read();
}
