import type { FunctionComponent } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import type { Instance, InstanceRecord, Scope } from "towline";
import { AgentView } from "../agent/view.tsx";
import { sentence } from "../failures.ts";
import { FilesView } from "../files/view.tsx";
import { actionsFor, canStart, change } from "../fleet/actions.tsx";
import { JoinCommand } from "../fleet/join.tsx";
import { Labels, nameOf, Status } from "../fleet/record.tsx";
import { useLoad } from "../load.ts";
import { can, login } from "../login.ts";
import { href, instanceHref, route } from "../router.ts";
import { hasReason } from "../sdk.ts";
import { TerminalView } from "../terminal/view.tsx";
import { useTitle } from "../title.ts";
import { Button } from "../ui/button.tsx";
import { Dialog, openDialog } from "../ui/dialog.tsx";
import { Icon, type IconName } from "../ui/icon.tsx";
import { Menu } from "../ui/menu.tsx";
import { Boundary, Empty, NotAllowed, Notice, Pending, Stale } from "../ui/states.tsx";
import { Overview } from "./overview.tsx";
import { PortsView } from "./ports.tsx";
import { ProcessesView } from "./processes.tsx";
import { useSamples } from "./samples.ts";
import type { Sandbox } from "./sandbox.ts";
import "./instance.css";

interface Tab {
  id: string;
  name: string;
  icon: IconName;
  /** The overview has neither: any token may see it, and it wakes no sandbox. */
  scope?: Scope;
  View?: FunctionComponent<Sandbox>;
}

const TABS: Tab[] = [
  { id: "agent", name: "Agent", icon: "agent", scope: "input", View: AgentView },
  { id: "files", name: "Files", icon: "folder", scope: "files:read", View: FilesView },
  { id: "terminal", name: "Terminal", icon: "terminal", scope: "exec", View: TerminalView },
  { id: "processes", name: "Processes", icon: "pulse", scope: "exec", View: ProcessesView },
  { id: "ports", name: "Ports", icon: "globe", scope: "ports", View: PortsView },
  { id: "overview", name: "Overview", icon: "chart" },
];

export function InstancePage({ id, view }: { id: string; view?: string }) {
  const instance = useMemo(() => login().client.byId(id), [id]);
  const load = useLoad(id, (signal) => instance.record({ signal }), 1500);
  const record = hasReason(load.error, "instance_not_found") ? undefined : load.value;
  const samples = useSamples(instance, record?.status === "running");
  const allowed = TABS.filter(({ scope }) => !scope || can(scope));
  const tab = TABS.find((each) => each.id === view) ?? (allowed[0] as Tab);
  useTitle(record ? `${tab.name} · ${nameOf(record)}` : "Instance");

  // Each tab leads back to where it was left.
  const places = useMemo(() => new Map<string, string>(), []);
  places.set(tab.id, instanceHref(id, tab.id, Object.fromEntries(route.value.query)));

  if (!record) return <Pending what="the instance" load={load} />;
  return (
    <>
      <header class="instance-head">
        <div class="row">
          {can("instances") && (
            <a class="parent" href={href([])}>
              Instances <Icon name="chevron" />
            </a>
          )}
          <h1 class="clipped">{nameOf(record)}</h1>
          <Status record={record} />
          <Labels record={record} most={3} />
          <span class="push" />
          <Menu label="Actions" actions={actionsFor(record)} />
        </div>
        <nav class="tabs" aria-label="Views">
          {allowed.map((each) => (
            <a
              key={each.id}
              href={(each !== tab && places.get(each.id)) || instanceHref(id, each.id)}
              aria-current={each === tab ? "page" : undefined}
            >
              <Icon name={each.icon} />
              {each.name}
            </a>
          ))}
        </nav>
      </header>
      <div class="banner">
        <Stale error={load.error} />
      </div>
      {tab.scope && !can(tab.scope) ? (
        <NotAllowed scope={tab.scope} />
      ) : tab.View ? (
        <Inside
          instance={instance}
          record={record}
          tab={tab.id}
          View={tab.View}
          onChange={load.reload}
        />
      ) : (
        <Boundary>
          <Overview record={record} samples={samples} />
        </Boundary>
      )}
    </>
  );
}

interface InsideProps {
  instance: Instance;
  record: InstanceRecord;
  onChange: () => void;
}

/** Opens a view once the sandbox answers, and keeps it open through a cut. */
function Inside({
  tab,
  View,
  ...props
}: InsideProps & { tab: string; View: FunctionComponent<Sandbox> }) {
  const { instance, record } = props;
  const isRunning = record.status === "running";
  const [hasRun, setHasRun] = useState(false);
  useEffect(
    () => setHasRun((had) => isRunning || (had && record.status === "disconnected")),
    [isRunning, record.status],
  );
  const isOpen = isRunning || (hasRun && record.status === "disconnected");
  const info = useLoad(`${isOpen}`, async (signal) =>
    isOpen ? instance.info({ signal }) : undefined,
  );

  if (!isOpen) return <Away {...props} />;
  if (!info.value) return <Pending what="the sandbox" load={info} />;
  return (
    <>
      <div class="banner">
        {!isRunning && (
          <Notice tone="warn">
            <strong>The sandbox has lost its connection.</strong> This page goes on when its
            executor is back.
          </Notice>
        )}
      </div>
      <Boundary key={tab}>
        <View instance={instance} record={record} info={info.value} />
      </Boundary>
    </>
  );
}

function Away({ instance, record, onChange }: InsideProps) {
  const [join, setJoin] = useState<string>();
  const reason = <p>{sentence(record.status_reason ?? "")}</p>;
  if (record.launched) {
    const title = { stopped: "This sandbox is stopped", failed: "This sandbox has failed" }[
      record.status as string
    ];
    const mayWake = record.status === "stopped" && record.idle_stop !== null;
    return (
      <Empty icon={title ? "stop" : "clock"} title={title ?? "Waiting for the sandbox"}>
        {reason}
        {canStart(record) ? (
          <Button kind="primary" icon="play" onClick={() => change(record, "start").then(onChange)}>
            Start
          </Button>
        ) : mayWake ? (
          <Button kind="primary" icon="play" onClick={() => instance.info().then(onChange)}>
            Wake it
          </Button>
        ) : (
          title && <p>Ask someone whose token manages instances to start it.</p>
        )}
      </Empty>
    );
  }
  const askToRotate = () =>
    openDialog(
      <Dialog
        title="Replace the join string?"
        action="Replace"
        onSubmit={() => instance.rotate().then(setJoin)}
      >
        <p>The old one stops working, so an executor that has it can no longer connect.</p>
      </Dialog>,
    );
  const title =
    record.status === "pending" ? "Waiting for its executor" : "This sandbox is not connected";
  return (
    <Empty icon="offline" title={title}>
      {join ? (
        <JoinCommand join={join} />
      ) : (
        <>
          <p>
            Start <code>towline-executor</code> in the sandbox with this instance's join string.
            This page opens as soon as it connects.
          </p>
          {can("instances") && <Button onClick={askToRotate}>Get a new join string</Button>}
        </>
      )}
    </Empty>
  );
}
