// Uploads go on, and show their progress, whichever view is open.
import { type Signal, signal } from "@preact/signals";
import type { Instance } from "towline";
import { messageOf } from "../failures.ts";
import { inTurns, retrying } from "../load.ts";
import { bytes, count, visible } from "../text/format.ts";
import { join } from "../text/paths.ts";
import { Button } from "../ui/button.tsx";
import { Dialog, openDialog } from "../ui/dialog.tsx";
import { Meter } from "../ui/meter.tsx";
import { reportDone, reportFailure } from "../ui/toasts.tsx";
import { unsaved } from "../unsaved.ts";
import type { Picked } from "./dropped.ts";

const AT_ONCE = 3;

interface Batch {
  id: number;
  name: string;
  size: number;
  sent: Signal<number>;
  stop: AbortController;
}

const batches = signal<Batch[]>([]);
let started = 0;

/** Counts the batches that have ended, for a listing to follow. */
export const uploadsEnded = signal(0);

/** Asks first if the folder has something of the same name. */
export async function upload(instance: Instance, folder: string, picked: Picked[]): Promise<void> {
  if (!picked.length) return;
  const names = new Set(picked.map(({ path }) => path.split("/")[0]));
  try {
    const taken = (await instance.files.list(folder)).items.filter(({ name }) => names.has(name));
    if (!taken[0]) return await send(instance, folder, picked);
    const what = taken.length > 1 ? count(taken.length, "item") : visible(taken[0].name);
    openDialog(
      <Dialog
        title={`Replace ${what}?`}
        action="Replace"
        isDangerous
        onSubmit={async () => void send(instance, folder, picked)}
      >
        <p>Files of the same name are overwritten, and folders are merged.</p>
      </Dialog>,
    );
  } catch (error) {
    reportFailure(error);
  }
}

async function send({ files }: Instance, folder: string, picked: Picked[]): Promise<void> {
  const name =
    picked.length > 1
      ? count(picked.filter(({ file }) => file).length, "file")
      : visible(picked[0]?.path ?? "");
  const size = picked.reduce((sum, { file }) => sum + (file?.size ?? 0), 0);
  const batch: Batch = { id: started++, name, size, sent: signal(0), stop: new AbortController() };
  const stop = batch.stop.signal;
  batches.value = [...batches.value, batch];
  unsaved.add(batch);

  const failures: string[] = [];
  await inTurns(picked, AT_ONCE, async ({ path, file }) => {
    let counted = 0;
    const onProgress = (done: number) => {
      batch.sent.value += done - counted;
      counted = done;
    };
    const attempt = async () => {
      if (file) await files.write(join(folder, path), file, { onProgress, signal: stop });
      else await files.mkdir(join(folder, path), { recursive: true, signal: stop });
    };
    try {
      await retrying(attempt, stop);
    } catch (error) {
      failures.push(`${path}: ${messageOf(error)}`);
    }
  });

  unsaved.delete(batch);
  batches.value = batches.value.filter((other) => other !== batch);
  uploadsEnded.value++;
  if (stop.aborted)
    reportDone(`Cancelled. ${count(picked.length - failures.length, "file")} had been uploaded.`);
  else if (!failures.length) reportDone(`Uploaded ${name}.`);
  else
    reportFailure(
      `${count(failures.length, "upload")} of ${picked.length} failed. ${failures.slice(0, 5).join(" ")}`,
    );
}

export function Uploads() {
  return (
    <>
      {batches.value.map(({ id, name, size, sent, stop }) => (
        <div key={id} class="toast upload">
          <div
            role="progressbar"
            aria-label={`Uploading ${name}`}
            aria-valuemax={size}
            aria-valuenow={sent.value}
          >
            <p class="row">
              <span class="clipped">Uploading {name}</span>
              <small class="push">
                {bytes(sent.value)} of {bytes(size)}
              </small>
            </p>
            <Meter fraction={sent.value / size} />
          </div>
          <Button
            kind="quiet"
            icon="close"
            label="Cancel the upload"
            onClick={() => stop.abort()}
          />
        </div>
      ))}
    </>
  );
}
