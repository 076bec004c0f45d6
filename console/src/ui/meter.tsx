export function Meter({ fraction }: { fraction: number }) {
  return (
    <span class={`meter ${fraction > 0.85 ? "warn" : ""}`} aria-hidden="true">
      <span style={{ width: `${Math.min(fraction, 1) * 100}%` }} />
    </span>
  );
}
