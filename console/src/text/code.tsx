import { signal } from "@preact/signals";
import { useMemo, useState } from "preact/hooks";
import { Button, CopyButton } from "../ui/button.tsx";
import { count, visible } from "./format.ts";
import "./text.css";

/** The tokenizer's patterns take quadratic time on some input, so longer text stays plain. */
const MAX_HIGHLIGHTED = 60_000;
const MAX_DIFF_LINES = 2000;

const highlighter = signal<typeof import("./highlight.ts")>();

interface Source {
  text: string;
  language?: string;
}

export function Code({ text, language }: Source) {
  const loaded = highlighter.value;
  const nodes = useMemo(() => {
    if (!language || text.length > MAX_HIGHLIGHTED) return text;
    if (loaded) return loaded.highlight(text, language.toLowerCase());
    import("./highlight.ts").then((module) => {
      highlighter.value = module;
    }, console.warn);
    return text;
  }, [text, language, loaded]);
  return <code>{nodes}</code>;
}

export function CodeBlock({ text, language }: Source) {
  if (language === "diff") return <Diff text={text} />;
  return (
    <div class="code-block">
      <pre>
        <Code text={visible(text)} language={language} />
      </pre>
      <CopyButton text={text} />
    </div>
  );
}

/** A unified diff. */
export function Diff({ text }: { text: string }) {
  const [isWhole, setWhole] = useState(false);
  const lines = visible(text.replaceAll("\r\n", "\n")).replace(/\n$/, "").split("\n");
  const shown = isWhole ? lines : lines.slice(0, MAX_DIFF_LINES);
  return (
    <pre class="diff">
      {shown.map((line, at) => (
        <span key={at} class={kindOf(lines, at)}>{`${line}\n`}</span>
      ))}
      {shown.length < lines.length && (
        <Button onClick={() => setWhole(true)}>
          Show {count(lines.length - shown.length, "more line")}
        </Button>
      )}
    </pre>
  );
}

function kindOf(lines: string[], at: number): string | undefined {
  const isHeader = (first: number) =>
    lines[first]?.startsWith("--- ") && lines[first + 1]?.startsWith("+++ ");
  if (isHeader(at) || isHeader(at - 1)) return "header";
  return { "+": "added", "-": "removed", "@": "hunk" }[lines[at]?.[0] ?? ""];
}
