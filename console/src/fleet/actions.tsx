// What can be done to an instance, from the list or from its own page.
import type { InstanceRecord } from "towline";
import { can, login } from "../login.ts";
import { go, href, route } from "../router.ts";
import { Dialog, Field, openDialog } from "../ui/dialog.tsx";
import type { Action } from "../ui/menu.tsx";
import { reportDone } from "../ui/toasts.tsx";
import { nameOf } from "./record.tsx";
import { learn } from "./store.ts";

const instanceOf = (record: InstanceRecord) => login().client.byId(record.instance_id);

export function canStart({ launched, status }: InstanceRecord): boolean {
  return can("instances") && launched && (status === "stopped" || status === "failed");
}

export async function change(record: InstanceRecord, how: "start" | "stop"): Promise<void> {
  learn(record.instance_id, await instanceOf(record)[how]());
  reportDone(`${nameOf(record)} has ${how === "start" ? "started" : "stopped"}.`);
}

export function actionsFor(record: InstanceRecord): Action[] {
  if (!can("instances")) return [];
  const actions: Action[] = [];
  if (canStart(record)) {
    actions.push({ label: "Start", icon: "play", run: () => change(record, "start") });
  } else if (record.launched) {
    actions.push({ label: "Stop", icon: "stop", run: () => change(record, "stop") });
  }
  if (record.launched) {
    actions.push({ label: "Take a snapshot", icon: "camera", run: () => askForSnapshot(record) });
  }
  return [
    ...actions,
    { label: "Delete", icon: "trash", isDangerous: true, run: () => askToDelete(record) },
  ];
}

function askForSnapshot(record: InstanceRecord): void {
  const take = async (field: (name: string) => string) => {
    await instanceOf(record).snapshot({ name: field("name") || undefined });
    reportDone(`The snapshot of ${nameOf(record)} is ready.`);
  };
  openDialog(
    <Dialog title={`Take a snapshot of ${nameOf(record)}`} action="Take snapshot" onSubmit={take}>
      <p>
        It holds the sandbox's files and settings, for new instances to start from. The sandbox
        pauses meanwhile.
      </p>
      <Field label="Name" name="name" placeholder="Optional" />
    </Dialog>,
  );
}

function askToDelete(record: InstanceRecord): void {
  const remove = async () => {
    await instanceOf(record).delete();
    learn(record.instance_id);
    reportDone(`${nameOf(record)} is deleted.`);
    if (route.value.path[1] === record.instance_id) go(href([]));
  };
  openDialog(
    <Dialog title={`Delete ${nameOf(record)}?`} action="Delete" isDangerous onSubmit={remove}>
      <p>
        {record.launched
          ? "Its container and all of its files are removed."
          : "Its executor exits, and cannot join as this instance again. The machine's files stay."}{" "}
        This cannot be undone.
      </p>
    </Dialog>,
  );
}
