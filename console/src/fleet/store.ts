// The fleet, as last listed. It is kept between visits, so that the list is there at once.
import { computed, signal } from "@preact/signals";
import type { Client, InstanceRecord } from "towline";
import { inTurns, pause } from "../load.ts";
import { login, state } from "../login.ts";
import { hasReason } from "../sdk.ts";
import { type Sample, sample } from "./usage.ts";

const PAGE = 1000;
export const REFRESH_MS = 2000;
/** A browser has six connections to an HTTP/1.1 server, and the list and the user need theirs. */
const AT_ONCE = 3;

const byId = signal<Map<string, InstanceRecord>>();
/** What has been learned while a listing was under way. `undefined` is a deletion. */
const newer = new Map<string, InstanceRecord | undefined>();

/** Newest first. */
export const records = computed(() => byId.value && [...byId.value.values()].reverse());
export const samples = signal(new Map<string, Sample>());

// Another login may see other instances.
state.subscribe(() => {
  byId.value = undefined;
});

/** Takes in a record that came by another way than the listing, or with none, a deletion. */
export function learn(id: string, record?: InstanceRecord): void {
  newer.set(id, record);
  if (byId.value && JSON.stringify(byId.value.get(id)) !== JSON.stringify(record))
    publish(new Map(byId.value));
}

function publish(all: Map<string, InstanceRecord>): void {
  for (const [id, record] of newer) {
    if (record) all.set(id, record);
    else all.delete(id);
  }
  byId.value = all;
}

/** Lists them all. A large fleet takes longer on purpose, so that it costs the frontend a page a second. */
export async function refresh(client: Client, signal: AbortSignal): Promise<true> {
  const all = new Map<string, InstanceRecord>();
  const isFirst = !byId.value;
  newer.clear();
  for (let after: string | undefined; ; ) {
    const { items, next } = await client.listPage({ pageSize: PAGE, after, signal });
    for (const record of items) all.set(record.instance_id, record);
    if (!next) break;
    after = next;
    if (!isFirst) await pause(1000, signal);
  }
  signal.throwIfAborted();
  publish(all);
  return true;
}

/** Keeps the figures of the rows in view fresh, and in a large fleet their records too. */
export async function watch(ids: string[], signal: AbortSignal): Promise<void> {
  const { client } = login();
  const look = async (id: string) => {
    const instance = client.byId(id);
    let taken: Sample | undefined;
    try {
      if ((byId.value?.size ?? 0) > PAGE) learn(id, await instance.record({ signal }));
      if (byId.value?.get(id)?.status === "running")
        taken = await sample(instance, samples.value.get(id), signal);
    } catch (error) {
      // The listing reports what is wrong with the frontend, and a row without figures the rest.
      if (hasReason(error, "instance_not_found")) learn(id);
    }
    if (signal.aborted || !(taken || samples.value.has(id))) return;
    const kept = [...samples.value].filter(([other]) => other !== id && ids.includes(other));
    samples.value = new Map(taken ? [...kept, [id, taken]] : kept);
  };
  // Rows that only scroll past cost nothing, and the first rate needs a second sample soon.
  for (let round = 0; !signal.aborted; round++) {
    await pause([200, 800][round] ?? REFRESH_MS, signal);
    if (!signal.aborted) await inTurns(ids, AT_ONCE, look);
  }
}
