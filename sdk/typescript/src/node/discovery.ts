// Which frontend to call, and with which token. The rules are those of the `towline` command.

import { type BigIntStats, readdirSync, readFileSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";
import { frontendUrl } from "../address.js";
import type { ClientOptions } from "../client.js";
import { TowlineError } from "../errors.js";

interface Frontend {
  url: string;
  token: string | undefined;
}

export function chooseFrontend(options: ClientOptions): Frontend {
  const named = variable("TOWLINE_URL");
  const given = options.url ?? named;
  const url = given === undefined ? known().next().value?.url : locate(given);
  if (url === undefined) {
    const message =
      "there is no frontend to call. Run `towline dev` in another terminal, or " +
      "`towline login URL`, or set TOWLINE_URL and TOWLINE_TOKEN";
    throw new TowlineError(message, "no_frontend");
  }
  // A token goes only to the URL that it came with.
  const variablesAgree = named === undefined || attempt(() => locate(named)) === url;
  const token = options.token ?? (variablesAgree ? variable("TOWLINE_TOKEN") : undefined);
  return { url, token: token ?? keptToken(url) };
}

function locate(text: string): string {
  if (text.trim().toLowerCase() !== "dev") return frontendUrl(text);
  const [newest] = running();
  if (newest) return newest.url;
  throw new TowlineError("no `towline dev` is running; start one", "no_frontend");
}

function keptToken(url: string): string | undefined {
  for (const frontend of known()) if (frontend.url === url) return frontend.token;
  return undefined;
}

/** A login outranks `towline dev`: starting one must not redirect other programs. */
function* known(): Generator<Frontend, undefined> {
  const login = join(home("XDG_CONFIG_HOME", ".config"), "login.json");
  try {
    yield parse(login);
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== "ENOENT") {
      // Not the cause, whose message may quote the token.
      throw new TowlineError(`cannot use ${login}; run \`towline login URL\` again`, "no_frontend");
    }
  }
  yield* running();
}

/** Each `towline dev`, newest first. */
function running(): Frontend[] {
  const folder = join(home("XDG_STATE_HOME", ".local/state"), "running");
  const names = attempt(() => readdirSync(folder))?.filter((name) => name.endsWith(".json")) ?? [];
  const found = names.flatMap((name) => {
    const read = () => {
      const stats = statSync(join(folder, name), { bigint: true });
      return isLocked(stats) ? [{ stats, frontend: parse(join(folder, name)) }] : [];
    };
    return attempt(read) ?? [];
  });
  return found.sort((a, b) => Number(b.stats.mtimeNs - a.stats.mtimeNs)).map((it) => it.frontend);
}

/**
 * A running `towline dev` holds a lock on its file, so one left by `kill -9` sends no token to
 * whatever has taken the port since. Node has no `flock`, so this asks Linux's list of locks. That
 * may number the device otherwise than `stat` does, so the holder's open files settle it.
 */
function isLocked(file: BigIntStats): boolean {
  const lock = new RegExp(`^\\d+: FLOCK +\\w+ +WRITE (\\d+) \\w+:\\w+:${file.ino} `, "gm");
  return [...readFileSync("/proc/locks", "utf8").matchAll(lock)].some(([, pid]) =>
    attempt(() => readdirSync(`/proc/${pid}/fd`))?.some((fd) => {
      const held = attempt(() => statSync(`/proc/${pid}/fd/${fd}`, { bigint: true }));
      return held?.dev === file.dev && held.ino === file.ino;
    }),
  );
}

function parse(path: string): Frontend {
  const { url, token } = JSON.parse(readFileSync(path, "utf8"));
  return { url: frontendUrl(url), token: token ?? undefined };
}

function home(name: string, usual: string): string {
  const moved = process.env[name] ?? "";
  return join(isAbsolute(moved) ? moved : join(homedir(), usual), "towline");
}

function variable(name: string): string | undefined {
  return process.env[name]?.trim() || undefined;
}

function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}
