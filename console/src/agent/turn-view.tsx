import { useMemo, useState } from "preact/hooks";
import type { Instance } from "towline";
import { fileHref } from "../files/crumbs.tsx";
import { can } from "../login.ts";
import { count, duration, visible } from "../text/format.ts";
import { Markdown } from "../text/markdown.tsx";
import { join, relativeTo } from "../text/paths.ts";
import { Button } from "../ui/button.tsx";
import { Icon, Spinner } from "../ui/icon.tsx";
import { Notice } from "../ui/states.tsx";
import type { Conversation } from "./conversation.ts";
import { QuestionView } from "./question.tsx";
import { Output, Step, ToolView } from "./tool.tsx";
import type { Item, Turn } from "./turn.ts";

/** How many of a turn's latest steps are shown to begin with. */
const STEPS = 200;

interface Links {
  workspace: string;
  /** None if the token may not read files. A relative path is in the workspace. */
  hrefOf(path: string): string | undefined;
}

export function useLinks(instance: Instance, workspace: string): Links {
  return useMemo(() => {
    const hrefOf = (target: string) => {
      const [, path = "", line] = /^(?:\.\/)?(.*?)(?:(?::|#L)(\d+))?$/s.exec(target) ?? [];
      const absolute = path.startsWith("/") ? path : join(workspace, path);
      return can("files:read") ? fileHref(instance, absolute, Number(line)) : undefined;
    };
    return { workspace, hrefOf };
  }, [instance, workspace]);
}

interface Props {
  turn: Turn;
  conversation: Conversation;
  links: Links;
}

export function TurnView(props: Props) {
  const { turn, conversation, links } = props;
  // A turn that has ended is not drawn again for each word of a later one.
  return useMemo(
    () => <Whole turn={turn} conversation={conversation} links={links} />,
    [turn, conversation, links],
  );
}

function Whole(props: Props) {
  const { turn, links } = props;
  const [most, setMost] = useState(STEPS);
  const hidden = Math.max(turn.items.length - most, 0);
  const isAsking = turn.items.some((item) => item.type === "question" && item.answer === undefined);
  return (
    <article class="turn">
      <div class="prompt">
        <p>{turn.prompt}</p>
        {turn.files.length > 0 && (
          <div class="chips">
            {turn.files.map(({ name, path }) => (
              <a key={path} class="chip" href={links.hrefOf(path)}>
                <Icon name="file" />
                <span class="clipped">{visible(name)}</span>
              </a>
            ))}
          </div>
        )}
      </div>
      {hidden > 0 && (
        <Button kind="quiet" onClick={() => setMost(most + STEPS)}>
          Show earlier steps ({hidden})
        </Button>
      )}
      {turn.items.slice(hidden).map((item, at) => (
        <ItemView key={hidden + at} item={item} {...props} />
      ))}
      <Changes turn={turn} links={links} />
      {turn.status === "failed" && <Notice tone="bad">{turn.error}</Notice>}
      <small class="row" role="status">
        {turn.status === "running" &&
          (isAsking ? "Waiting for your answer" : [<Spinner key="" />, "Working…"])}
        {turn.status === "cancelled" && "Cancelled"}
        {turn.status === "done" &&
          turn.seconds !== undefined &&
          `Finished in ${duration(turn.seconds)}`}
      </small>
    </article>
  );
}

function ItemView({ item, turn, conversation, links }: Props & { item: Item }) {
  const isLive = turn.status === "running";
  switch (item.type) {
    case "assistant":
      return <Markdown text={item.text} fileHref={links.hrefOf} />;
    case "thinking":
      return (
        <Step icon="agent" title="Thinking" isQuiet>
          <Markdown text={item.text} fileHref={links.hrefOf} />
        </Step>
      );
    case "notice":
      return <Notice tone="warn">{item.text}</Notice>;
    case "tool":
      return <ToolView tool={item} isLive={isLive} />;
    case "question":
      return (
        <QuestionView
          question={item}
          isLive={isLive}
          onAnswer={(answer) => conversation.answer(item, answer)}
        />
      );
    case "plan":
      return (
        <ol class="card plan" aria-label="Plan">
          {item.entries.map(({ text, status }, at) => (
            <li key={at} class={status === "completed" ? "row done" : "row"}>
              {status === "completed" ? (
                <Icon name="check" />
              ) : status === "in_progress" && isLive ? (
                <Spinner />
              ) : (
                <Icon name="clock" />
              )}
              {text}
            </li>
          ))}
        </ol>
      );
    case "other":
      return item.text ? (
        <Step icon="pulse" title={item.name} isQuiet>
          <Output text={item.text} />
        </Step>
      ) : (
        <small>{item.name}</small>
      );
  }
}

function Changes({ turn: { changes = [], hasMoreChanges }, links }: Omit<Props, "conversation">) {
  if (!changes.length) return null;
  return (
    <section class="card changes" aria-label="Changed files">
      <h3>
        {hasMoreChanges && "Over "}
        {count(changes.length, "file")} changed
      </h3>
      <div>
        {changes.map(({ path, type }) => (
          <a key={path} class="row" href={type === "removed" ? undefined : links.hrefOf(path)}>
            <Icon name="file" />
            <span class="clipped">{visible(relativeTo(links.workspace, path))}</span>
            <span
              class={`badge push ${type === "created" ? "good" : type === "removed" ? "bad" : "working"}`}
            >
              {type}
            </span>
          </a>
        ))}
      </div>
    </section>
  );
}
