// A table of any length, of which only the rows in view are in the document.
import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";

/** Rows kept above and below the view, so that Tab and a quick scroll find them there. */
const MARGIN = 6;

interface Props<T> {
  label: string;
  /** Its rule sets `--columns`. */
  class: string;
  headings: string[];
  items: T[];
  rowHeight: number;
  keyOf: (item: T) => string;
  cells: (item: T) => ComponentChildren;
  onView?: (items: T[]) => void;
}

export function LongTable<T>(props: Props<T>) {
  const { items, rowHeight, onView } = props;
  const [top, setTop] = useState(0);
  const [fitting, setFitting] = useState(0);

  useLayoutEffect(() => {
    const measure = () => setFitting(Math.ceil(innerHeight / rowHeight));
    measure();
    addEventListener("resize", measure);
    return () => removeEventListener("resize", measure);
  }, [rowHeight]);

  const first = Math.max(0, Math.min(top, items.length - fitting));
  useEffect(() => onView?.(items.slice(first, first + fitting)), [onView, items, first, fitting]);
  const start = Math.max(0, first - MARGIN);
  const shown = items.slice(start, first + fitting + MARGIN);

  const move = (event: KeyboardEvent) => {
    const row = (event.target as Element).closest("tr");
    const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[
      event.key
    ];
    if (!next) return;
    event.preventDefault();
    next.querySelector("a")?.focus();
  };
  return (
    <div
      class={`long-table ${props.class}`}
      onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / rowHeight))}
    >
      <table aria-label={props.label} aria-rowcount={items.length + 1} onKeyDown={move}>
        <thead>
          <tr>
            {props.headings.map((heading) => (
              <th key={heading}>{heading || <span class="unseen">Actions</span>}</th>
            ))}
          </tr>
        </thead>
        <tbody
          style={{ height: `${items.length * rowHeight}px`, paddingTop: `${start * rowHeight}px` }}
        >
          {shown.map((item, at) => (
            <tr
              key={props.keyOf(item)}
              aria-rowindex={start + at + 2}
              style={{ height: `${rowHeight}px` }}
            >
              <Cells item={item} cells={props.cells} />
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** A row that stays in view is not drawn again for each step of a scroll. */
function Cells<T>({ item, cells }: { item: T; cells: Props<T>["cells"] }) {
  return useMemo(() => <>{cells(item)}</>, [item, cells]);
}
