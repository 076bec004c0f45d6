import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Icon, type IconName, Spinner } from "./icon.tsx";
import { reportFailure } from "./toasts.tsx";

interface Props {
  kind?: "primary" | "danger" | "quiet";
  icon?: IconName;
  /** Names a button that has no text. */
  label?: string;
  type?: "submit";
  disabled?: boolean;
  busy?: boolean;
  /** The button is busy until a promise settles, and reports its failure. */
  onClick?: () => unknown;
  children?: ComponentChildren;
}

export function Button({ kind, icon, label, type, disabled, busy, onClick, children }: Props) {
  const [isWorking, setWorking] = useState(false);
  const isBusy = busy || isWorking;
  const click = (event: Event) => {
    if (isBusy) return event.preventDefault();
    const work = onClick?.();
    if (!(work instanceof Promise)) return;
    setWorking(true);
    work.catch(reportFailure).finally(() => setWorking(false));
  };
  return (
    <button
      type={type ?? "button"}
      class={`button ${kind ?? ""} ${children ? "" : "square"}`}
      aria-label={label}
      title={label}
      disabled={disabled}
      aria-busy={isBusy}
      onClick={click}
    >
      {isBusy ? <Spinner /> : icon && <Icon name={icon} />}
      {children}
    </button>
  );
}

export function CopyButton({ text, label = "Copy" }: { text: string; label?: string }) {
  const [isCopied, setCopied] = useState(false);
  // Browsers give a page the clipboard only under TLS or on loopback.
  if (!navigator.clipboard) return null;
  const copy = async () => {
    await navigator.clipboard.writeText(text);
    setCopied(true);
    setTimeout(() => setCopied(false), 1500);
  };
  return <Button kind="quiet" icon={isCopied ? "check" : "copy"} label={label} onClick={copy} />;
}
