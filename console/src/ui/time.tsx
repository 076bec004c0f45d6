import { signal } from "@preact/signals";
import { duration } from "../text/format.ts";

const tick = signal(0);
setInterval(() => tick.value++, 5000);

/** How long ago a moment was, or how far ahead it is. */
export function Time({ at }: { at: string | number | Date | null | undefined }) {
  tick.value;
  const date = new Date(at ?? Number.NaN);
  const ago = (Date.now() - date.getTime()) / 1000;
  if (Number.isNaN(ago)) return <span class="faint">Never</span>;
  const span = duration(Math.abs(ago));
  return (
    <time dateTime={date.toISOString()} title={date.toLocaleString()}>
      {Math.abs(ago) < 10 ? "Just now" : ago > 0 ? `${span} ago` : `in ${span}`}
    </time>
  );
}
