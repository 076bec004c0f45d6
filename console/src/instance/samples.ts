import { type Signal, useSignal } from "@preact/signals";
import type { Instance } from "towline";
import { type Sample, sample } from "../fleet/usage.ts";
import { pause, useTask } from "../load.ts";
import { SPAN_MS } from "./plot.tsx";

export type Samples = Signal<{ taken: Sample[]; error?: unknown }>;

/** Towline keeps no history of stats, so the plots have what was sampled while the instance's page was open. */
export function useSamples(instance: Instance, isRunning: boolean): Samples {
  const samples: Samples = useSignal({ taken: [] });
  useTask(
    async (signal) => {
      while (isRunning && !signal.aborted) {
        const { taken } = samples.value;
        try {
          const next = await sample(instance, taken.at(-1), signal);
          samples.value = {
            taken: [...taken.filter(({ time }) => next.time - time <= SPAN_MS), next],
          };
        } catch (error) {
          if (!signal.aborted) samples.value = { taken, error };
        }
        await pause(taken.length < 3 ? 700 : 2000, signal);
      }
    },
    [instance, isRunning],
  );
  return samples;
}
