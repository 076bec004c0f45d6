// Who is logged in. The token is kept only for the life of the tab, and never as a cookie.
import { signal } from "@preact/signals";
import { Client, type Scope, TowlineError } from "towline";
import { href, instanceHref, replace, route } from "./router.ts";
import { forgetAll, recall, remember } from "./storage.ts";

/** The console is at `console/` under the API, whatever prefix that has. */
export const API_URL = new URL("..", location.href).href.replace(/\/$/, "");

export interface Login {
  client: Client;
  token: string | undefined;
  tenant: string;
  scopes: string[];
  /** The one instance that the token reaches. */
  instance: string | undefined;
}

/** With neither a login nor a failure, the token is being checked. */
export const state = signal<{ login?: Login; failure?: unknown }>({});

export function login(): Login {
  if (!state.value.login) throw new Error("not logged in");
  return state.value.login;
}

export function can(scope: Scope): boolean {
  const { scopes, instance } = login();
  return scopes.includes(scope) && !(scope === "instances" && instance);
}

export function currentToken(): string | undefined {
  return state.value.login?.token ?? recall("token");
}

export function isRefusal(error: unknown): boolean {
  return error instanceof TowlineError && error.status === 401;
}

/**
 * Logs out if `error` comes of a token that has ended, and says whether it does. A sandbox can
 * answer 401 too, so a route that only the frontend answers decides.
 */
export async function noteRefusal(error: unknown): Promise<boolean> {
  if (!isRefusal(error)) return false;
  const { login } = state.value;
  if (!login) return true;
  const failure = await login.client.mintToken({ ttl: 1 }).catch((cause: unknown) => cause);
  if (!isRefusal(failure)) return false;
  if (state.value.login === login) state.value = { failure };
  return true;
}

/**
 * An identity provider's tokens have claims of their own. One that is minted from any token has
 * Towline's, and the same access.
 */
export async function check(token: string | undefined): Promise<Login> {
  const client = new Client({ url: API_URL, token, resumeTimeout: Infinity });
  const payload = (await client.mintToken({ ttl: 1 })).token.split(".")[1] ?? "";
  const binary = atob(payload.replaceAll("-", "+").replaceAll("_", "/"));
  const claims = JSON.parse(
    new TextDecoder().decode(Uint8Array.from(binary, (it) => it.charCodeAt(0))),
  );
  return {
    client,
    token,
    tenant: claims.sub,
    scopes: claims.scope.split(" "),
    instance: claims.instance,
  };
}

let attempts = 0;

/** Without a token, it succeeds where the frontend asks for none. */
export async function logIn(token: string | undefined, opensOnlyInstance = false): Promise<void> {
  const attempt = ++attempts;
  remember("token", token);
  try {
    const found = await check(token);
    const only = found.instance ?? (opensOnlyInstance ? await onlyInstance(found) : undefined);
    if (attempt !== attempts) return;
    if (only && !route.value.path.length) replace(instanceHref(only));
    state.value = { login: found };
  } catch (failure) {
    if (attempt === attempts) state.value = { failure };
  }
}

export function logInAgain(): Promise<void> {
  return logIn(recall("token"));
}

async function onlyInstance({ client, scopes }: Login): Promise<string | undefined> {
  if (!scopes.includes("instances")) return undefined;
  const { items } = await client.listPage({ pageSize: 2 });
  return items.length === 1 ? items[0]?.instance_id : undefined;
}

/**
 * A new tab has no storage yet, so it asks the console's other tabs for their token. Every page of
 * the origin can listen, and under a path prefix some of those are not Towline's.
 */
const tabs = API_URL === location.origin ? new BroadcastChannel(`towline ${API_URL}`) : undefined;

tabs?.addEventListener(
  "message",
  ({ data }: MessageEvent<{ type: "ask" | "token" | "leave"; token?: string }>) => {
    const token = state.value.login?.token;
    if (data.type === "ask" && token) tabs.postMessage({ type: "token", token });
    if (data.type === "token" && !recall("token")) logIn(data.token);
    if (data.type === "leave" && data.token === token) leave();
  },
);

export function logOut(): void {
  tabs?.postMessage({ type: "leave", token: login().token });
  leave();
}

function leave(): void {
  forgetAll();
  history.replaceState(null, "", href([]));
  location.reload();
}

/** Logs in as the tab was before a reload, or else as the other tabs are. */
export function resume(): void {
  if (!recall("token")) tabs?.postMessage({ type: "ask" });
  logInAgain();
}
