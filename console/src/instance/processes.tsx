import type { ProcessRecord } from "towline";
import { useLoad } from "../load.ts";
import { go, instanceHref, replace, route } from "../router.ts";
import { Screen } from "../terminal/screen.tsx";
import { asText, visible } from "../text/format.ts";
import { Button } from "../ui/button.tsx";
import { Dialog, Field, openDialog } from "../ui/dialog.tsx";
import { Empty, Pending } from "../ui/states.tsx";
import type { Sandbox } from "./sandbox.ts";

export function ProcessesView({ instance }: Sandbox) {
  const { processes } = instance;
  const load = useLoad(
    instance.id,
    async (signal) => (await processes.list({ signal })).reverse(),
    2000,
  );
  if (!load.value) return <Pending what="the processes" load={load} />;
  const hrefOf = (process?: string) => instanceHref(instance.id, "processes", { process });
  const wanted = route.value.query.get("process");
  const chosen = load.value.find(({ process_id }) => process_id === wanted) ?? load.value[0];

  const start = async (field: (name: string) => string) => {
    go(hrefOf(await processes.start(field("command"))));
    load.reload();
  };
  const askToRun = () =>
    openDialog(
      <Dialog title="Run a command" action="Run" onSubmit={start}>
        <Field
          label="Command"
          name="command"
          placeholder="python3 -m http.server"
          hint="It starts in the workspace, and goes on after you leave."
          required
        />
      </Dialog>,
    );
  const run = (
    <Button icon="play" onClick={askToRun}>
      Run a command
    </Button>
  );
  if (!chosen) {
    return (
      <Empty icon="pulse" title="No processes yet">
        <p>Commands that Towline runs in the background appear here, with their output.</p>
        {run}
      </Empty>
    );
  }

  const remove = async () => {
    await processes.kill(chosen.process_id);
    replace(hrefOf());
    load.reload();
  };
  const askToRemove = () =>
    openDialog(
      <Dialog title="Remove this process?" action="Remove" isDangerous onSubmit={remove}>
        <p>It is killed with its children, and its output is forgotten.</p>
      </Dialog>,
    );
  return (
    <div class="split">
      <aside>
        {run}
        <nav class="choices" aria-label="Processes">
          {load.value.map((process) => (
            <a
              key={process.process_id}
              href={hrefOf(process.process_id)}
              aria-current={process === chosen}
            >
              <code class="clipped">{commandOf(process)}</code>
              <Outcome process={process} />
            </a>
          ))}
        </nav>
      </aside>
      <section class="fill">
        <header class="pane-head">
          <code class="clipped">{commandOf(chosen)}</code>
          <span class="push" />
          {chosen.status === "running" && (
            <Button
              icon="stop"
              onClick={() => processes.signal(chosen.process_id).then(load.reload)}
            >
              Stop
            </Button>
          )}
          <Button kind="quiet" icon="trash" label="Remove" onClick={askToRemove} />
        </header>
        <Screen
          key={chosen.process_id}
          instance={instance}
          process={chosen.process_id}
          mode="read"
        />
      </section>
    </div>
  );
}

function commandOf({ command }: ProcessRecord): string {
  return visible(Array.isArray(command) ? command.join(" ") : asText(command ?? "Login shell"));
}

function Outcome({
  process: { status, returncode, out_of_memory, timed_out },
}: {
  process: ProcessRecord;
}) {
  const code = Number(returncode);
  if (status === "running") return <small class="dot good">Running</small>;
  if (out_of_memory) return <small class="dot bad">Killed for memory</small>;
  if (timed_out) return <small class="dot bad">Timed out</small>;
  if (code < 0) return <small class="dot">Ended by signal {-code}</small>;
  return <small class={`dot ${code ? "bad" : ""}`}>Exited with {code}</small>;
}
