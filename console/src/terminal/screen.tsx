import type { Terminal as Xterm } from "@xterm/xterm";
import { useRef, useState } from "preact/hooks";
import type { Instance, Terminal } from "towline";
import { retrying, useTask } from "../load.ts";
import { noteRefusal } from "../login.ts";
import { bytes } from "../text/format.ts";
import { Spinner } from "../ui/icon.tsx";
import { Failed } from "../ui/states.tsx";
import { reportFailure } from "../ui/toasts.tsx";
import "@xterm/xterm/css/xterm.css";
import "./terminal.css";

/** How much output may wait to be drawn before more is read. */
const MAX_UNDRAWN = 256 * 1024;

interface Props {
  instance: Instance;
  process: string;
  /** `"resume"` is for a terminal that was running before, whose output is replayed. */
  mode: "read" | "new" | "resume";
  /** Told when the process has exited, or is gone. */
  onEnd?: () => void;
}

/** A process's output, from the start of what the sandbox has kept. */
export function Screen({ instance, process, mode, onEnd }: Props) {
  const holder = useRef<HTMLDivElement>(null);
  const [status, setStatus] = useState<string | undefined>("Connecting…");
  const [error, setError] = useState<unknown>();

  const show = async (signal: AbortSignal) => {
    const { openScreen } = await import("./xterm.ts");
    const screen = await openScreen(holder.current as HTMLElement, mode !== "read", signal);
    const onConnection = (isConnected: boolean) =>
      setStatus(isConnected ? undefined : "Reconnecting…");
    const terminal = await retrying(
      () => instance.processes.attach(process, { signal, onConnection }),
      signal,
    );
    if (mode !== "read") connectInput(screen, terminal, mode === "resume");
    await draw(screen, terminal);
    screen.options.disableStdin = true;
    onEnd?.();
  };
  useTask(
    async (signal) => {
      if (error) return;
      await show(signal).catch(async (cause) => {
        if (signal.aborted || (await noteRefusal(cause))) return;
        setError(cause);
        onEnd?.();
      });
    },
    [error],
  );

  if (error) return <Failed error={error} retry={() => setError(undefined)} />;
  return (
    <div class="screen">
      <div ref={holder} />
      {status && (
        <p class="row" role="status">
          <Spinner /> {status}
        </p>
      )}
    </div>
  );
}

function connectInput(screen: Xterm, terminal: Terminal, isResumed: boolean): void {
  // Replayed output can hold old questions to the terminal, whose answers would land in the shell as typing.
  let isMuted = isResumed;
  const unmute = () => {
    isMuted = false;
  };
  screen.onKey(unmute);
  screen.element?.addEventListener("pointerdown", unmute);
  screen.element?.addEventListener("paste", unmute, true);

  const send = (data: string | Uint8Array) => {
    try {
      terminal.write(data);
    } catch (error) {
      reportFailure(error);
    }
  };
  screen.onData((data) => (isMuted && data.startsWith("\x1b")) || send(data));
  screen.onBinary((data) => send(Uint8Array.from(data, (it) => it.charCodeAt(0))));
  screen.onResize(({ cols, rows }) => terminal.resize(cols, rows));
  terminal.resize(screen.cols, screen.rows);
  screen.focus();
}

async function draw(screen: Xterm, terminal: Terminal): Promise<void> {
  const remark = (text: string) => screen.write(`\r\n\x1b[0;2m[${text}]\x1b[0m\r\n`);
  let undrawn = 0;
  for await (const event of terminal) {
    if (event.type === "dropped") {
      remark(`${bytes(event.bytes)} of output is no longer kept`);
    } else if (event.type === "exit") {
      const code = Number(event.returncode);
      remark(code < 0 ? `Ended by signal ${-code}` : `Exited with ${code}`);
    } else {
      const drawn = new Promise<void>((resolve) => screen.write(event.data, resolve));
      undrawn += event.data.length;
      if (undrawn > MAX_UNDRAWN) undrawn = await drawn.then(() => 0);
    }
  }
}
