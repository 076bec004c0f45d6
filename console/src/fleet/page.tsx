import { useCallback, useMemo, useState } from "preact/hooks";
import type { InstanceRecord } from "towline";
import { useLoad, useTask } from "../load.ts";
import { login } from "../login.ts";
import { href, instanceHref, replace, route } from "../router.ts";
import { bytes, percent, visible } from "../text/format.ts";
import { useTitle } from "../title.ts";
import { Button } from "../ui/button.tsx";
import { openDialog } from "../ui/dialog.tsx";
import { LongTable } from "../ui/long-table.tsx";
import { Menu } from "../ui/menu.tsx";
import { Meter } from "../ui/meter.tsx";
import { SearchBox } from "../ui/search-box.tsx";
import { Empty, Pending, Stale } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { actionsFor } from "./actions.tsx";
import { CreateDialog } from "./create.tsx";
import { Labels, nameOf, STATUSES, Status } from "./record.tsx";
import { REFRESH_MS, records, refresh, samples, watch } from "./store.ts";
import "./fleet.css";

const create = () => openDialog(<CreateDialog />);

export function FleetPage() {
  useTitle("Instances");
  const load = useLoad("fleet", (signal) => refresh(login().client, signal), REFRESH_MS);
  const all = records.value;
  return (
    <div class="page">
      <header class="toolbar">
        <h1>Instances</h1>
        <span class="push" />
        <Button kind="primary" icon="plus" onClick={create}>
          New instance
        </Button>
      </header>
      {all && <Stale error={load.error} />}
      {!all ? (
        <Pending what="the instances" load={load} />
      ) : all.length ? (
        <Fleet all={all} />
      ) : (
        <NoInstances />
      )}
    </div>
  );
}

function NoInstances() {
  return (
    <div class="card fill">
      <Empty icon="box" title="No instances yet">
        <p>
          An instance is a sandbox that Towline can reach. Launch one from an image or a template,
          or get a command that joins any machine or container.
        </p>
        <Button kind="primary" icon="plus" onClick={create}>
          Create your first instance
        </Button>
        <p>
          <small>
            From a terminal: <code>towline create box</code>
          </small>
        </p>
      </Empty>
    </div>
  );
}

const searchTexts = new WeakMap<InstanceRecord, string>();

function searchText(record: InstanceRecord): string {
  let text = searchTexts.get(record);
  if (text === undefined) {
    const { name, instance_id, namespace, tenant, status, labels } = record;
    const pairs = Object.entries(labels).map((pair) => pair.join("="));
    text = [name, instance_id, namespace, tenant, status, ...pairs]
      .join(" ")
      .normalize()
      .toLowerCase();
    searchTexts.set(record, text);
  }
  return text;
}

function Fleet({ all }: { all: InstanceRecord[] }) {
  const search = route.value.query.get("q") ?? "";
  const status = route.value.query.get("status") ?? "";
  const found = useMemo(() => {
    const words = search.normalize().toLowerCase().split(/\s+/).filter(Boolean);
    return all.filter((record) => words.every((word) => searchText(record).includes(word)));
  }, [all, search]);
  const groups = useMemo(() => Map.groupBy(found, (record): string => record.status), [found]);
  const shown = status ? (groups.get(status) ?? []) : found;

  const [inView, setInView] = useState("");
  const onView = useCallback(
    (rows: InstanceRecord[]) => setInView(rows.map((it) => it.instance_id).join()),
    [],
  );
  useTask((signal) => watch(inView.split(",").filter(Boolean), signal), [inView]);

  const filter = (value: string, name: string, amount = 0) => (
    <a key={value} href={href([], { q: search, status: value })} aria-current={value === status}>
      {name} <span class="faint">{amount.toLocaleString("en")}</span>
    </a>
  );
  return (
    <>
      <div class="toolbar">
        <SearchBox
          label="Search names, labels and IDs"
          value={search}
          onInput={(q) => replace(href([], { q, status }))}
        />
        <nav class="segments statuses" aria-label="Status">
          {filter("", "All", found.length)}
          {Object.entries(STATUSES)
            .filter(([value]) => groups.has(value) || value === status)
            .map(([value, { name }]) => filter(value, name, groups.get(value)?.length))}
        </nav>
      </div>
      {shown.length ? (
        <LongTable
          key={`${status} ${search}`}
          label="Instances"
          class="fleet"
          headings={["Name", "Status", "Labels", "CPU", "Memory", "Last activity", ""]}
          items={shown}
          rowHeight={56}
          keyOf={(record) => record.instance_id}
          cells={cellsOf}
          onView={onView}
        />
      ) : (
        <Empty icon="search" title="No instance matches">
          <a class="button" href={href([])}>
            Show all
          </a>
        </Empty>
      )}
    </>
  );
}

function cellsOf(record: InstanceRecord) {
  const { instance_id: id, namespace, tenant } = record;
  const place = [
    id.slice(0, 8),
    login().tenant !== tenant && tenant,
    namespace !== "default" && namespace,
  ];
  return (
    <>
      <td>
        <a class="row-link clipped" href={instanceHref(id)}>
          {nameOf(record)}
        </a>
        <small class="clipped">{visible(place.filter(Boolean).join(" · "))}</small>
      </td>
      <td>
        <Status record={record} />
      </td>
      <td>
        <Labels record={record} most={2} />
      </td>
      <Usage record={record} />
      <td class="muted">
        <Time at={record.last_activity} />
      </td>
      <td>
        <Menu label={`Actions for ${nameOf(record)}`} actions={actionsFor(record)} />
      </td>
    </>
  );
}

function Usage({ record }: { record: InstanceRecord }) {
  const now = record.status === "running" ? samples.value.get(record.instance_id) : undefined;
  return (
    <>
      {now?.cores === undefined ? (
        <td class="faint">–</td>
      ) : (
        <td class="usage">
          {percent(now.cores / now.cpu_limit)}
          <Meter fraction={now.cores / now.cpu_limit} />
        </td>
      )}
      {now ? (
        <td class="usage">
          {bytes(now.memory_used)} <span class="faint">of {bytes(now.memory_limit)}</span>
          <Meter fraction={now.memory_used / now.memory_limit} />
        </td>
      ) : (
        <td class="faint">–</td>
      )}
    </>
  );
}
