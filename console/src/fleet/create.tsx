import { useState } from "preact/hooks";
import type { CreateOptions, Snapshot, Template } from "towline";
import { useLoad } from "../load.ts";
import { login } from "../login.ts";
import { go, instanceHref } from "../router.ts";
import { hasReason } from "../sdk.ts";
import { bytes, count } from "../text/format.ts";
import { Dialog, Field } from "../ui/dialog.tsx";
import { reportDone } from "../ui/toasts.tsx";
import { JoinCommand } from "./join.tsx";

const SOURCES = { template: "Template", image: "Image", snapshot: "Snapshot", join: "Own machine" };
type Source = keyof typeof SOURCES;
type Fields = (name: string) => string;

const NO_LAUNCHER =
  "This frontend has no launcher, so it cannot start containers. Choose “Own machine”, or start it with --launcher.";

/** With `snapshot`, that one is chosen to begin with. */
export function CreateDialog({ snapshot }: { snapshot?: string }) {
  const { client } = login();
  const offers = useLoad("offers", (signal) =>
    Promise.all([client.templates({ signal }), client.snapshots.list({ signal })]),
  );
  const [templates = [], snapshots = []] = offers.value ?? [];
  const [chosen, choose] = useState<Source | undefined>(snapshot ? "snapshot" : undefined);
  const [joined, setJoined] = useState<{ id: string; join: string }>();
  const source = chosen ?? (templates.length ? "template" : "join");

  const create = async (field: Fields, isOpen: () => boolean) => {
    const created = await client.create(optionsFor(source, field)).catch((error) => {
      throw hasReason(error, "no_launcher") ? new Error(NO_LAUNCHER) : error;
    });
    if (source === "join") {
      setJoined({ id: created.id, join: created.join });
      return "stay";
    }
    if (isOpen()) go(instanceHref(created.id));
    else reportDone(`${field("name") || "The new instance"} is running.`);
    return undefined;
  };

  if (joined) {
    return (
      <Dialog
        title="Connect your sandbox"
        action="Open the instance"
        dismissal="Close"
        onSubmit={async () => go(instanceHref(joined.id))}
      >
        <JoinCommand join={joined.join} />
      </Dialog>
    );
  }
  const isOffered = {
    template: templates.length,
    snapshot: snapshots.length,
    image: true,
    join: true,
  };
  return (
    <Dialog
      title="New instance"
      action={source === "join" ? "Get the command" : "Launch"}
      onSubmit={create}
    >
      <fieldset class="segments" aria-label="Start from">
        {(Object.keys(SOURCES) as Source[])
          .filter((each) => isOffered[each])
          .map((each) => (
            <label key={each}>
              <input
                type="radio"
                name="source"
                checked={each === source}
                onChange={() => choose(each)}
              />
              {SOURCES[each]}
            </label>
          ))}
      </fieldset>
      {source === "template" && <Templates templates={templates} />}
      {source === "snapshot" && <Snapshots snapshots={snapshots} initial={snapshot} />}
      {source === "image" && <ImageFields />}
      {source === "join" && (
        <p>You get a command that connects any machine or container, with no inbound port.</p>
      )}
      <div class="fields">
        <Field label="Name" name="name" placeholder="Optional" />
        <Field label="Labels" name="labels" placeholder="team=search, env=dev" />
        <Field label="Delete after" name="ttl" placeholder="Never, or such as 8h" />
        {source !== "join" && (
          <Field label="Stop when idle for" name="idle" placeholder="Such as 15m" />
        )}
      </div>
    </Dialog>
  );
}

function Templates({ templates }: { templates: Template[] }) {
  return (
    <fieldset class="offers" aria-label="Template">
      {templates.map(({ name, image, cpu, memory, ready }, at) => (
        <label key={name}>
          <input type="radio" name="template" value={name} defaultChecked={at === 0} />
          <span>
            <strong>{name}</strong>
            <small>
              {image} · {count(cpu / 1000, "core")} · {bytes(memory * 2 ** 20)}
            </small>
          </span>
          {ready > 0 && <span class="badge good push">{ready} warm</span>}
        </label>
      ))}
    </fieldset>
  );
}

function Snapshots({ snapshots, initial }: { snapshots: Snapshot[]; initial?: string }) {
  const [chosen, choose] = useState(initial ?? snapshots.at(-1)?.snapshot_id);
  return (
    <label class="field">
      <span>Snapshot</span>
      <select
        name="snapshot"
        value={chosen}
        onChange={(event) => choose(event.currentTarget.value)}
      >
        {snapshots.toReversed().map(({ snapshot_id: id, name, image }) => (
          <option key={id} value={id}>
            {name ?? id.slice(0, 8)} ({image})
          </option>
        ))}
      </select>
    </label>
  );
}

function ImageFields() {
  return (
    <div class="fields">
      <Field label="Image" name="image" placeholder="python:3.12" required />
      <Field label="Memory in MB" name="memory" placeholder="The frontend's default" />
      <Field label="Agent command" name="agent" placeholder="Optional" />
      <label class="field">
        <span>Agent protocol</span>
        <select name="protocol">
          <option>text</option>
          <option>jsonl</option>
          <option>acp</option>
        </select>
      </label>
    </div>
  );
}

function optionsFor(source: Source, field: Fields): CreateOptions {
  const given = (name: string) => field(name) || undefined;
  const time = (name: string) => Number(field(name)) || given(name);
  const [memory, agent] = [given("memory"), given("agent")];
  if (memory && !/^\d+$/.test(memory)) throw new Error("Memory must be a whole number of MB.");
  return {
    name: given("name"),
    labels: labelsOf(field("labels")),
    ttl: time("ttl"),
    idleStop: time("idle"),
    ...(source !== "join" && { [source]: field(source) }),
    memory: memory ? Number(memory) : undefined,
    agent,
    agentProtocol: agent ? (field("protocol") as CreateOptions["agentProtocol"]) : undefined,
  };
}

function labelsOf(text: string): Record<string, string> {
  const pairs = text.split(/,|\s+(?=[^\s=]+=)/).filter((pair) => pair.trim());
  return Object.fromEntries(
    pairs.map((pair) => {
      const at = pair.indexOf("=");
      if (at < 0) throw new Error(`The label “${pair.trim()}” needs the form key=value.`);
      return [pair.slice(0, at).trim(), pair.slice(at + 1).trim()];
    }),
  );
}
