import { signal } from "@preact/signals";
import { messageOf } from "../failures.ts";
import { noteRefusal } from "../login.ts";
import { Icon } from "./icon.tsx";

interface Toast {
  text: string;
  isFailure: boolean;
}

const toasts = signal<Toast[]>([]);

function dismiss(toast: Toast): void {
  toasts.value = toasts.value.filter((other) => other !== toast);
}

function show(toast: Toast, milliseconds: number): void {
  toasts.value = [...toasts.value.filter(({ text }) => text !== toast.text).slice(-3), toast];
  setTimeout(() => dismiss(toast), milliseconds);
}

export function reportDone(text: string): void {
  show({ text, isFailure: false }, 4000);
}

export function reportFailure(error: unknown): void {
  noteRefusal(error).then((isLoggedOut) => {
    if (!isLoggedOut) show({ text: messageOf(error), isFailure: true }, 12_000);
  });
}

export function Toasts() {
  return (
    <div class="toasts" aria-live="polite">
      {toasts.value.map((toast) => (
        <div key={toast.text} class={`toast ${toast.isFailure ? "bad" : "good"}`}>
          <Icon name={toast.isFailure ? "alert" : "check"} />
          <p>{toast.text}</p>
          <button
            type="button"
            class="button quiet square"
            aria-label="Dismiss"
            onClick={() => dismiss(toast)}
          >
            <Icon name="close" />
          </button>
        </div>
      ))}
    </div>
  );
}
