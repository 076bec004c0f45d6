// The parts of an instance's record that both the list and its own page show.
import type { InstanceRecord } from "towline";
import { visible } from "../text/format.ts";

export const STATUSES = {
  running: { name: "Running", tone: "good" },
  pending: { name: "Pending", tone: "working" },
  stopped: { name: "Stopped", tone: "" },
  disconnected: { name: "Disconnected", tone: "warn" },
  failed: { name: "Failed", tone: "bad" },
};

/** One that came from a join key has only its host's name. */
export function nameOf({ name, labels, instance_id }: InstanceRecord): string {
  return visible(name ?? labels.hostname ?? instance_id.slice(0, 8));
}

export function Status({ record }: { record: InstanceRecord }) {
  const { name, tone } = STATUSES[record.status];
  return (
    <span class={`badge ${tone}`} title={record.status_reason ?? undefined}>
      {name}
    </span>
  );
}

export function Labels({ record, most = Infinity }: { record: InstanceRecord; most?: number }) {
  const labels = Object.entries(record.labels);
  return (
    <span class="labels">
      {labels.slice(0, most).map(([key, value]) => (
        <span key={key} class="chip">
          <span class="clipped">
            <span class="muted">{visible(key)}=</span>
            {visible(value)}
          </span>
        </span>
      ))}
      {labels.length > most && <small>+{labels.length - most}</small>}
    </span>
  );
}
