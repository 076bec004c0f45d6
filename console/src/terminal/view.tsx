import { useState } from "preact/hooks";
import type { Instance } from "towline";
import type { Sandbox } from "../instance/sandbox.ts";
import { useLoad } from "../load.ts";
import { go, instanceHref, replace, route } from "../router.ts";
import { recall, remember } from "../storage.ts";
import { Button } from "../ui/button.tsx";
import { Dialog, openDialog } from "../ui/dialog.tsx";
import { Empty, Pending } from "../ui/states.tsx";
import { Screen } from "./screen.tsx";

/** Shells that were started here and have not been shown yet. */
const unseen = new Set<string>();

async function startShell(instance: Instance): Promise<string> {
  const id = await instance.processes.start(undefined, {
    pty: { cols: 80, rows: 24 },
    env: { COLORTERM: "truecolor" },
  });
  unseen.add(id);
  return id;
}

async function runningShells(instance: Instance, signal: AbortSignal): Promise<string[]> {
  const all = await instance.processes.list({ signal });
  return all
    .filter(({ command, status }) => !command && status === "running")
    .map((it) => it.process_id);
}

export function TerminalView({ instance }: Sandbox) {
  const hrefOf = (process?: string) => instanceHref(instance.id, "terminal", { process });
  const chosen = route.value.query.get("process");
  const lastKey = `terminal.${instance.id}`;
  const [isClosed, setClosed] = useState(false);

  const load = useLoad(`${chosen} ${isClosed}`, async (signal) => {
    const shells = await runningShells(instance, signal);
    if (chosen) remember(lastKey, chosen);
    // Never someone else's shell unasked: this tab's last one, or a new one.
    if (!chosen && !isClosed) {
      const id = shells.find((it) => it === recall(lastKey)) ?? (await startShell(instance));
      remember(lastKey, id);
      if (!signal.aborted) replace(hrefOf(id));
    }
    return shells;
  });
  if (!chosen && !isClosed) return <Pending what="a terminal" load={load} />;

  const shells = load.value ?? [];
  const close = async (id: string) => {
    await instance.processes.kill(id);
    setClosed(true);
    replace(hrefOf(shells.findLast((it) => it !== id)));
  };
  const askToClose = (id: string) =>
    openDialog(
      <Dialog title="Close this terminal?" action="Close it" isDangerous onSubmit={() => close(id)}>
        <p>Its shell is killed, with whatever is running in it.</p>
      </Dialog>,
    );
  return (
    <section class="fill">
      <header class="pane-head terminals">
        {shells.length > 0 && (
          <nav class="segments" aria-label="Terminals">
            {shells.map((id, at) => (
              <a key={id} href={hrefOf(id)} aria-current={id === chosen}>
                Shell {at + 1}
              </a>
            ))}
          </nav>
        )}
        <Button
          kind="quiet"
          icon="plus"
          onClick={async () => go(hrefOf(await startShell(instance)))}
        >
          New terminal
        </Button>
        <span class="push" />
        <small>Shift+Esc leaves the terminal</small>
        {chosen && shells.includes(chosen) && (
          <Button
            kind="quiet"
            icon="trash"
            label="Close this terminal"
            onClick={() => askToClose(chosen)}
          />
        )}
      </header>
      {chosen ? (
        <Shell key={chosen} instance={instance} process={chosen} onEnd={load.reload} />
      ) : (
        <Empty icon="terminal" title="No terminal is open">
          <p>Choose “New terminal” to start a shell.</p>
        </Empty>
      )}
    </section>
  );
}

function Shell(props: { instance: Instance; process: string; onEnd: () => void }) {
  const [isNew] = useState(() => unseen.delete(props.process));
  return <Screen {...props} mode={isNew ? "new" : "resume"} />;
}
