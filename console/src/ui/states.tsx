// What a view shows when it has nothing else to show.
import type { ComponentChildren } from "preact";
import { useErrorBoundary } from "preact/hooks";
import { explain } from "../failures.ts";
import { Button } from "./button.tsx";
import { Icon, type IconName, Spinner } from "./icon.tsx";

interface EmptyProps {
  icon: IconName;
  title: string;
  children?: ComponentChildren;
}

export function Empty({ icon, title, children }: EmptyProps) {
  return (
    <div class="empty">
      <span class="empty-icon">
        <Icon name={icon} />
      </span>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Loading({ what }: { what: string }) {
  return (
    <div class="empty loading" role="status">
      <Spinner />
      <p>Loading {what}…</p>
    </div>
  );
}

export function Failed({ error, retry }: { error: unknown; retry?: () => void }) {
  const { icon, title, advice } = explain(error);
  return (
    <Empty icon={icon} title={title}>
      <p>{advice}</p>
      {retry && <Button onClick={retry}>Try again</Button>}
    </Empty>
  );
}

/** A sandbox can answer with any JSON, and one view's trouble with it should leave the rest working. */
export function Boundary({ children }: { children: ComponentChildren }) {
  const [error, retry] = useErrorBoundary();
  return error ? <Failed error={error} retry={retry} /> : children;
}

/** For a load that has no value yet. */
export function Pending({
  what,
  load,
}: {
  what: string;
  load: { error?: unknown; reload(): void };
}) {
  return load.error ? <Failed error={load.error} retry={load.reload} /> : <Loading what={what} />;
}

export function NotAllowed({ scope }: { scope: string }) {
  return (
    <Empty icon="lock" title="Your token does not allow this">
      <p>
        It lacks the scope <code>{scope}</code>. Ask for a token that has it, and open that one's
        link.
      </p>
    </Empty>
  );
}

interface NoticeProps {
  tone?: "bad" | "warn";
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Notice({ tone, actions, children }: NoticeProps) {
  return (
    <div class={`notice ${tone ?? ""}`} role={tone ? "alert" : "status"}>
      {tone && <Icon name="alert" />}
      <p>{children}</p>
      {actions}
    </div>
  );
}

/** Says that what is shown could not be refreshed. */
export function Stale({ error }: { error: unknown }) {
  if (!error) return null;
  const { title, advice } = explain(error);
  return (
    <Notice tone="warn">
      <strong>{title}.</strong> {advice}
    </Notice>
  );
}
