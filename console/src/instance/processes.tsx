import { useEffect } from "preact/hooks";
import { type ProcessRecord, TowlineError } from "towline";
import { useLoad } from "../load.ts";
import { go, instanceHref, replace, route } from "../router.ts";
import { Screen } from "../terminal/screen.tsx";
import { asText, visible } from "../text/format.ts";
import { Button } from "../ui/button.tsx";
import { Dialog, Field, openDialog } from "../ui/dialog.tsx";
import { Empty, Failed, Pending } from "../ui/states.tsx";
import type { Sandbox } from "./sandbox.ts";

const GONE = new TowlineError("there is no such process", "process_not_found");
const named = () => route.value.query.get("process");

export function ProcessesView({ instance }: Sandbox) {
  const { processes } = instance;
  const hrefOf = (process?: string) => instanceHref(instance.id, "processes", { process });
  const load = useLoad(
    instance.id,
    async (signal) => {
      const askedFor = named();
      const all = (await processes.list({ signal })).reverse();
      // Only the address chooses, so that a newer process never slips under the buttons.
      if (all[0] && !askedFor && !named() && !signal.aborted) replace(hrefOf(all[0].process_id));
      return { all, askedFor };
    },
    2000,
  );
  const wanted = named();
  useEffect(() => void (load.value && load.reload()), [wanted]);
  if (!load.value) return <Pending what="the processes" load={load} />;
  const { all, askedFor } = load.value;
  const chosen = all.find(({ process_id }) => process_id === wanted);
  // A list from before the choice may lack a process that has just started.
  const isGone = wanted && wanted === askedFor;

  const start = async (field: (name: string) => string) => {
    go(hrefOf(await processes.start(field("command"))));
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
  if (!all.length && !wanted) {
    return (
      <Empty icon="pulse" title="No processes yet">
        <p>Commands that Towline runs in the background appear here, with their output.</p>
        {run}
      </Empty>
    );
  }

  const remove = async (id: string) => {
    await processes.kill(id);
    replace(hrefOf());
  };
  const askToRemove = ({ process_id }: ProcessRecord) =>
    openDialog(
      <Dialog
        title="Remove this process?"
        action="Remove"
        isDangerous
        onSubmit={() => remove(process_id)}
      >
        <p>It is killed with its children, and its output is forgotten.</p>
      </Dialog>,
    );
  return (
    <div class="split">
      <aside>
        {run}
        <nav class="choices" aria-label="Processes">
          {all.map((process) => (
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
      {chosen ? (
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
            <Button kind="quiet" icon="trash" label="Remove" onClick={() => askToRemove(chosen)} />
          </header>
          <Screen
            key={chosen.process_id}
            instance={instance}
            process={chosen.process_id}
            mode="read"
          />
        </section>
      ) : isGone ? (
        <Failed error={GONE} />
      ) : (
        <Pending what="the process" load={load} />
      )}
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
