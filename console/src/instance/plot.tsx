import { useState } from "preact/hooks";

/** How far back a plot goes. */
export const SPAN_MS = 5 * 60_000;
/** Points further apart than this have a gap between them. */
const GAP_MS = 15_000;

export interface Point {
  time: number;
  value: number;
}

interface Props {
  title: string;
  points: Point[];
  limit: number;
  format: (value: number) => string;
}

export function Plot({ title, points, limit, format }: Props) {
  const [pointer, setPointer] = useState<number>();
  const latest = points.at(-1);
  const end = latest?.time ?? 0;
  // It begins at a minute and widens, so that the first points are not a sliver.
  const span = Math.min(
    SPAN_MS,
    Math.max(1, Math.ceil((end - (points[0]?.time ?? 0)) / 60_000)) * 60_000,
  );
  const x = ({ time }: Point) => 100 - ((end - time) / span) * 100;
  const y = ({ value }: Point) => 100 - Math.min(value / limit || 0, 1) * 100;

  const runs: Point[][] = [];
  points.forEach((point, at) => {
    if (point.time - (points[at - 1]?.time ?? 0) > GAP_MS) runs.push([]);
    runs.at(-1)?.push(point);
  });
  const line = (run: Point[]) => `M${run.map((point) => `${x(point)} ${y(point)}`).join("L")}`;
  const area = (run: Point[]) => `${line(run)}V100H${x(run[0] as Point)}z`;
  const pointed = pointer === undefined ? undefined : points.find((point) => x(point) >= pointer);
  const shown = pointed ?? latest;

  return (
    <figure class="card plot">
      <figcaption>
        <h2>{title}</h2>
        <strong>{shown ? format(shown.value) : "–"}</strong>
        <small>
          {pointed ? `at ${new Date(pointed.time).toLocaleTimeString()}` : `of ${format(limit)}`}
        </small>
      </figcaption>
      <svg
        viewBox="0 0 100 100"
        preserveAspectRatio="none"
        role="img"
        aria-label={`${title} over time`}
        onPointerMove={({ clientX, currentTarget }) => {
          const { left, width } = currentTarget.getBoundingClientRect();
          setPointer(((clientX - left) / width) * 100);
        }}
        onPointerLeave={() => setPointer(undefined)}
      >
        <path class="grid" d="M0 0H100M0 25H100M0 50H100M0 75H100M0 100H100" />
        <path class="area" d={runs.map(area).join("")} />
        <path class="line" d={runs.map(line).join("")} />
        {pointed && <path class="cursor" d={`M${x(pointed)} 0V100`} />}
      </svg>
      <footer>
        <small>{span / 60_000} min ago</small>
        <small>Now</small>
      </footer>
    </figure>
  );
}
