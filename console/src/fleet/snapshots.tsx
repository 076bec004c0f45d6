import type { Snapshot } from "towline";
import { useLoad } from "../load.ts";
import { login } from "../login.ts";
import { visible } from "../text/format.ts";
import { useTitle } from "../title.ts";
import { Button } from "../ui/button.tsx";
import { Dialog, openDialog } from "../ui/dialog.tsx";
import { LongTable } from "../ui/long-table.tsx";
import { Empty, Pending, Stale } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { CreateDialog } from "./create.tsx";

const nameOf = ({ name, snapshot_id }: Snapshot) => visible(name ?? snapshot_id.slice(0, 8));

export function SnapshotsPage() {
  useTitle("Snapshots");
  const { snapshots } = login().client;
  const load = useLoad(
    "snapshots",
    async (signal) => (await snapshots.list({ signal })).reverse(),
    5000,
  );

  const askToDelete = (snapshot: Snapshot) =>
    openDialog(
      <Dialog
        title={`Delete the snapshot ${nameOf(snapshot)}?`}
        action="Delete"
        isDangerous
        onSubmit={() => snapshots.delete(snapshot.snapshot_id).then(load.reload)}
      >
        <p>Instances that started from it stay. This cannot be undone.</p>
      </Dialog>,
    );
  const cells = (snapshot: Snapshot) => (
    <>
      <td>
        <strong class="clipped">{nameOf(snapshot)}</strong>
        <small class="clipped">{snapshot.snapshot_id}</small>
      </td>
      <td class="clipped">
        <code>{snapshot.image}</code>
      </td>
      <td class="muted">
        <Time at={snapshot.created_at} />
      </td>
      <td>
        <Button
          icon="play"
          onClick={() => openDialog(<CreateDialog snapshot={snapshot.snapshot_id} />)}
        >
          Fork
        </Button>
        <Button
          kind="quiet"
          icon="trash"
          label={`Delete ${nameOf(snapshot)}`}
          onClick={() => askToDelete(snapshot)}
        />
      </td>
    </>
  );
  return (
    <div class="page">
      <h1>Snapshots</h1>
      {load.value && <Stale error={load.error} />}
      {!load.value ? (
        <Pending what="the snapshots" load={load} />
      ) : load.value.length ? (
        <LongTable
          label="Snapshots"
          class="snapshots"
          headings={["Name", "Image", "Taken", ""]}
          items={load.value}
          rowHeight={56}
          keyOf={(snapshot) => snapshot.snapshot_id}
          cells={cells}
        />
      ) : (
        <div class="card fill">
          <Empty icon="camera" title="No snapshots yet">
            <p>
              A snapshot holds a launched sandbox's files, for new instances to start from. Choose
              “Take a snapshot” in an instance's menu.
            </p>
          </Empty>
        </div>
      )}
    </div>
  );
}
