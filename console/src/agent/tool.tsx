import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Code, Diff } from "../text/code.tsx";
import { plainOutput, visible } from "../text/format.ts";
import { Icon, type IconName, Spinner } from "../ui/icon.tsx";
import type { Call, Tool } from "./turn.ts";

/** Of longer output, the end is shown. */
const MAX_OUTPUT = 100_000;

interface StepProps {
  icon: IconName;
  title: string;
  detail?: string;
  mark?: ComponentChildren;
  isQuiet?: boolean;
  startsOpen?: boolean;
  children: ComponentChildren;
}

/** A line that opens to show more. What it holds is made only then. */
export function Step({
  icon,
  title,
  detail,
  mark,
  isQuiet,
  startsOpen = false,
  children,
}: StepProps) {
  const [chosen, choose] = useState<boolean>();
  const isOpen = chosen ?? startsOpen;
  return (
    <div class={isQuiet ? "step quiet" : "step card"}>
      <button type="button" class="row" aria-expanded={isOpen} onClick={() => choose(!isOpen)}>
        <Icon name={icon} />
        <span class="clipped title">{visible(title.slice(0, 300))}</span>
        {detail && !isOpen && <code class="clipped">{visible(detail.slice(0, 300))}</code>}
        <span class="row push">
          {mark}
          <Icon name="chevron" />
        </span>
      </button>
      {isOpen && <div class="parts">{children}</div>}
    </div>
  );
}

export function Output({ text }: { text: string }) {
  const shown = text.length > MAX_OUTPUT ? `…${text.slice(-MAX_OUTPUT)}` : text;
  return <pre class="output">{plainOutput(shown).trimEnd()}</pre>;
}

/** What a call would do. With `isWhole`, nothing that it was given is left out. */
export function CallParts({ call, isWhole }: { call: Call; isWhole?: boolean }) {
  const { description, command, diff, args } = call;
  return (
    <>
      {description && <p>{visible(description)}</p>}
      {command && (
        <pre class="command">
          <Code text={visible(command)} language="bash" />
        </pre>
      )}
      {diff && <Diff text={diff} />}
      {args && !diff && (isWhole || !command) && (
        <pre class="output">
          <Code text={visible(args)} language="json" />
        </pre>
      )}
    </>
  );
}

export function ToolView({ tool: { call, outcome }, isLive }: { tool: Tool; isLive: boolean }) {
  const icons: Record<string, IconName> = {
    read: "file",
    search: "search",
    fetch: "globe",
    edit: "edit",
  };
  const icon = call.command
    ? "terminal"
    : call.diff
      ? "edit"
      : Object.hasOwn(icons, call.kind)
        ? icons[call.kind]
        : "tool";
  const mark = !outcome ? (
    isLive && <Spinner />
  ) : outcome.hasFailed ? (
    <span class="badge bad">
      {outcome.exitCode ? `Exit ${outcome.exitCode.slice(0, 8)}` : "Failed"}
    </span>
  ) : (
    <Icon name="check" />
  );
  // Some agents name a call by its command.
  const title = call.command && call.name.includes(call.command) ? "Run" : call.name || "Tool";
  return (
    <Step
      icon={icon ?? "tool"}
      title={title}
      detail={call.command}
      mark={mark}
      startsOpen={call.diff !== "" || outcome?.hasFailed}
    >
      <CallParts call={call} />
      {outcome?.output && <Output text={outcome.output} />}
    </Step>
  );
}
