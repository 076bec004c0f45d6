import { signal } from "@preact/signals";
import type { ComponentChildren, VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../failures.ts";
import { Button } from "./button.tsx";
import { Notice } from "./states.tsx";
import { reportFailure } from "./toasts.tsx";

const opened = signal<VNode>();

export function openDialog(dialog: VNode): void {
  opened.value = dialog;
}

function forget(): void {
  opened.value = undefined;
}

export function OpenedDialog() {
  return opened.value;
}

interface Props {
  title: string;
  /** The words on the button that submits, and on the one that does not. */
  action: string;
  dismissal?: string;
  isDangerous?: boolean;
  /** The dialog closes when this succeeds, unless it gives `"stay"`, and shows its failure. */
  onSubmit: (field: (name: string) => string, isOpen: () => boolean) => Promise<unknown>;
  children: ComponentChildren;
}

export function Dialog({
  title,
  action,
  dismissal = "Cancel",
  isDangerous,
  onSubmit,
  children,
}: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [isBusy, setBusy] = useState(false);
  const [failure, setFailure] = useState<string>();
  useLayoutEffect(() => {
    dialog.current?.showModal();
    return forget;
  }, []);

  // The user may close it while its work goes on.
  const isOpen = () => dialog.current?.open === true;
  const close = () => dialog.current?.close();
  const submit = async (form: HTMLFormElement) => {
    const data = new FormData(form);
    setBusy(true);
    setFailure(undefined);
    try {
      const outcome = await onSubmit((name) => `${data.get(name) ?? ""}`.trim(), isOpen);
      if (outcome !== "stay") close();
    } catch (error) {
      if (isOpen()) setFailure(messageOf(error));
      else reportFailure(error);
    }
    setBusy(false);
  };
  return (
    <dialog ref={dialog} aria-label={title} onClose={forget}>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          if (!isBusy) submit(event.currentTarget);
        }}
      >
        <h2>{title}</h2>
        {children}
        {failure && <Notice tone="bad">{failure}</Notice>}
        <footer>
          <Button onClick={close}>{dismissal}</Button>
          <Button type="submit" kind={isDangerous ? "danger" : "primary"} busy={isBusy}>
            {action}
          </Button>
        </footer>
      </form>
    </dialog>
  );
}

interface FieldProps {
  label: string;
  name: string;
  hint?: string;
  placeholder?: string;
  initial?: string;
  required?: boolean;
}

export function Field({ label, name, hint, placeholder, initial, required }: FieldProps) {
  return (
    <label class="field">
      <span>{label}</span>
      <input
        name={name}
        placeholder={placeholder}
        defaultValue={initial}
        required={required}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
      />
      {hint && <small>{hint}</small>}
    </label>
  );
}
