import type { ComponentChildren } from "preact";
import type { InstanceRecord } from "towline";
import { sentence } from "../failures.ts";
import { Labels } from "../fleet/record.tsx";
import { bytes, count, duration, visible } from "../text/format.ts";
import { CopyButton } from "../ui/button.tsx";
import { Meter } from "../ui/meter.tsx";
import { Notice, Stale } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { Plot } from "./plot.tsx";
import type { Samples } from "./samples.ts";

export function Overview({ record, samples }: { record: InstanceRecord; samples: Samples }) {
  const { taken, error } = samples.value;
  const now = taken.at(-1);
  const { services = [], hosts = [] } = record.gateway ?? {};
  return (
    <div class="page">
      {record.status === "running" ? (
        <Stale error={error} />
      ) : (
        <Notice>
          It is not running, so there are no new figures. {sentence(record.status_reason ?? "")}
        </Notice>
      )}
      {now && (
        <>
          <div class="plots">
            <Plot
              title="CPU"
              points={taken.flatMap(({ time, cores }) =>
                cores === undefined ? [] : { time, value: cores },
              )}
              limit={now.cpu_limit}
              format={(cores) => count(Math.round(cores * 100) / 100, "core")}
            />
            <Plot
              title="Memory"
              points={taken.map(({ time, memory_used }) => ({ time, value: memory_used }))}
              limit={now.memory_limit}
              format={bytes}
            />
          </div>
          <dl class="card facts">
            <Fact name="Disk">
              <div class="usage">
                {bytes(now.disk_used)} <span class="faint">of {bytes(now.disk_total)}</span>
                <Meter fraction={now.disk_used / now.disk_total} />
              </div>
            </Fact>
            <Fact name="Processes and threads">{Number(now.processes)}</Fact>
            <Fact name="Killed for memory">{Number(now.oom_kills)}</Fact>
          </dl>
        </>
      )}
      <dl class="card facts">
        <Fact name="ID">
          <code>{record.instance_id}</code>
          <CopyButton text={record.instance_id} label="Copy the ID" />
        </Fact>
        <Fact name="Tenant and namespace">{visible(`${record.tenant} / ${record.namespace}`)}</Fact>
        <Fact name="Executor">{visible(record.executor_version ?? "Not seen yet")}</Fact>
        <Fact name="Created">
          <Time at={record.created_at} />
        </Fact>
        <Fact name="Last activity">
          <Time at={record.last_activity} />
        </Fact>
        <Fact name="Expires">
          <Time at={record.expires_at} />
        </Fact>
        <Fact name="Stops when idle">
          {record.idle_stop ? `After ${duration(record.idle_stop)}` : undefined}
        </Fact>
        <Fact name="Gateway">{[...services, ...hosts].join(", ")}</Fact>
        <Fact name="Labels">
          {Object.keys(record.labels).length > 0 && <Labels record={record} />}
        </Fact>
      </dl>
    </div>
  );
}

function Fact({ name, children }: { name: string; children: ComponentChildren }) {
  return (
    <div>
      <dt>{name}</dt>
      <dd>{children || children === 0 ? children : <span class="faint">–</span>}</dd>
    </div>
  );
}
