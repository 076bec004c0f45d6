import { useCallback, useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { SessionRecord } from "towline";
import { nameOf } from "../fleet/record.tsx";
import type { Sandbox } from "../instance/sandbox.ts";
import { type Load, useLoad, useTask } from "../load.ts";
import { instanceHref, replace, route } from "../router.ts";
import { randomId } from "../sdk.ts";
import { asText, visible } from "../text/format.ts";
import { Button } from "../ui/button.tsx";
import { DropZone } from "../ui/drop-zone.tsx";
import { Icon } from "../ui/icon.tsx";
import { Empty, Failed, Loading } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { Composer, draftFor } from "./composer.tsx";
import { Conversation } from "./conversation.ts";
import { TurnView, useLinks } from "./turn-view.tsx";
import "./agent.css";

const PAGE = 50;

export function AgentView(sandbox: Sandbox) {
  const { instance } = sandbox;
  const session = route.value.query.get("session") ?? undefined;
  const [pageSize, setPageSize] = useState(PAGE);
  const [isListOpen, setListOpen] = useState(false);
  const sessions = useLoad(
    instance.id,
    (signal) => instance.sessions.listPage({ pageSize, signal }),
    5000,
  );
  useEffect(() => setListOpen(false), [session]);
  const showMore = () => {
    setPageSize(Math.min(pageSize * 2, 1000));
    sessions.reload();
  };
  return (
    <div class="split">
      <aside class={`sessions ${isListOpen ? "open" : ""}`}>
        <div class="row">
          <a class="button" href={instanceHref(instance.id, "agent")}>
            <Icon name="plus" /> New session
          </a>
          <Button icon="clock" onClick={() => setListOpen(!isListOpen)}>
            Earlier sessions
          </Button>
        </div>
        <nav class="choices" aria-label="Sessions">
          {sessions.value?.items.map((record) => (
            <a
              key={record.session_id}
              href={instanceHref(instance.id, "agent", { session: record.session_id })}
              aria-current={record.session_id === session}
            >
              <span class="clipped">{visible(asText(record.prompt).slice(0, 200))}</span>
              <small class={{ running: "dot good", failed: "dot bad" }[record.status as string]}>
                {record.status === "failed" && "Failed · "}
                {record.status === "running" ? "Running" : <Time at={record.created * 1000} />}
              </small>
            </a>
          ))}
          {sessions.value?.items.length === 0 && <p>Your sessions will be listed here.</p>}
          {sessions.value?.next && pageSize < 1000 && (
            <Button kind="quiet" onClick={showMore}>
              Show more
            </Button>
          )}
        </nav>
      </aside>
      <Session key={session} {...sandbox} id={session} sessions={sessions} />
    </div>
  );
}

interface SessionProps extends Sandbox {
  /** None for a session that has had no turn yet. */
  id: string | undefined;
  sessions: Load<{ items: SessionRecord[] }>;
}

function Session({ instance, record, info, id, sessions }: SessionProps) {
  const conversation = useMemo(() => new Conversation(instance, id ?? randomId()), [instance, id]);
  const draft = draftFor(`${instance.id} ${id ?? ""}`);
  const links = useLinks(instance, info.workspace);
  const turns = conversation.turns.value;
  const failure = conversation.failure.value;

  // A new turn is followed whether this tab began it or the list tells of it.
  const [round, setRound] = useState(0);
  const followAgain = () => setRound((last) => last + 1);
  useTask(
    async (signal) => id && conversation.follow(signal).then(sessions.reload),
    [conversation, round],
  );
  const isRunning = turns.at(-1)?.status === "running";
  const listed = sessions.value?.items.find((it) => it.session_id === id)?.created ?? 0;
  const hasNewer = turns.length > 0 && !isRunning && listed > conversation.created;
  useEffect(() => void (hasNewer && followAgain()), [hasNewer]);

  const scroller = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(true);
  const keepAtEnd = useCallback(() => {
    if (isAtEnd.current) scroller.current?.scrollTo(0, scroller.current.scrollHeight);
  }, []);
  useLayoutEffect(keepAtEnd);
  useEffect(() => {
    const observer = new ResizeObserver(keepAtEnd);
    observer.observe(scroller.current as Element);
    return () => observer.disconnect();
  }, [keepAtEnd]);

  const send: Conversation["send"] = async (...input) => {
    await conversation.send(...input);
    isAtEnd.current = true;
    sessions.reload();
    if (id) followAgain();
    else if (scroller.current)
      replace(instanceHref(instance.id, "agent", { session: conversation.id }));
  };
  return (
    <DropZone class="fill" hint="Drop to attach" onDrop={(transfer) => draft.attach(transfer)}>
      <div
        ref={scroller}
        class="transcript"
        onScroll={({ currentTarget: it }) => {
          isAtEnd.current = it.scrollHeight - it.scrollTop - it.clientHeight < 60;
        }}
      >
        {turns.map((turn, at) => (
          <TurnView key={at} turn={turn} conversation={conversation} links={links} />
        ))}
        {failure ? (
          <Failed error={failure} retry={followAgain} />
        ) : !id ? (
          <Empty icon="agent" title={`Talk to the agent in ${nameOf(record)}`}>
            <p>
              Type a prompt below. Drop or paste files and images here to hand them over with it.
            </p>
          </Empty>
        ) : (
          !turns.length && <Loading what="the session" />
        )}
      </div>
      <Composer
        draft={draft}
        info={info}
        onSend={send}
        onCancel={isRunning ? () => conversation.cancel() : undefined}
      />
    </DropZone>
  );
}
