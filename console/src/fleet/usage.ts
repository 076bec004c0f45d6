import type { Instance, Stats } from "towline";

/** A sandbox that is slow to answer must not hold up the others' figures. */
const TIMEOUT_MS = 4000;

export interface Sample extends Stats {
  time: number;
  /** The cores in use since the sample before, if there was one just before. */
  cores?: number;
}

export async function sample(
  instance: Instance,
  before: Sample | undefined,
  stop: AbortSignal,
): Promise<Sample> {
  const stats = await instance.stats({
    signal: AbortSignal.any([stop, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  const time = Date.now();
  if (!before || time - before.time > 30_000 || stats.cpu_seconds < before.cpu_seconds)
    return { ...stats, time };
  const cores = (stats.cpu_seconds - before.cpu_seconds) / ((time - before.time) / 1000);
  return { ...stats, time, cores: Math.min(cores, stats.cpu_limit) };
}
