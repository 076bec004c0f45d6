import type { Instance } from "towline";
import { pause, useLoad } from "../load.ts";
import { visible } from "../text/format.ts";
import { relativeTo } from "../text/paths.ts";
import { Icon } from "../ui/icon.tsx";
import { Empty, Notice, Pending } from "../ui/states.tsx";
import { fileHref } from "./crumbs.tsx";

const TYPING_MS = 250;

interface Props {
  instance: Instance;
  folder: string;
  text: string;
}

/** Finds `text` anywhere in a name. With a `*` in it, it is a glob as it stands. */
function globFor(text: string): string {
  return text.includes("*") ? text : `**/*${text.replace(/[?[\]{}\\]/g, "\\$&")}*`;
}

export function SearchResults({ instance, folder, text }: Props) {
  const load = useLoad(text, async (signal) => {
    await pause(TYPING_MS, signal);
    const scope = { path: folder, ignoreCase: true, signal };
    const [names, lines] = await Promise.allSettled([
      instance.files.search({ ...scope, glob: globFor(text), limit: 100 }),
      instance.files.search({
        ...scope,
        pattern: text,
        literal: true,
        limit: 300,
      }),
    ]);
    if (lines.status === "rejected") throw lines.reason;
    // Text to find in files need not be a valid glob.
    return names.status === "fulfilled" ? [names.value, lines.value] : [lines.value];
  });
  if (!load.value) return <Pending what="the matches" load={load} />;

  const files = Map.groupBy(
    load.value.flatMap(({ matches }) => matches),
    ({ path }) => path,
  );
  if (!files.size) {
    return (
      <Empty icon="search" title="Nothing matches">
        <p>The search covers this folder and all below it, but not what git ignores.</p>
      </Empty>
    );
  }
  return (
    <>
      {load.value.some(({ truncated }) => truncated) && (
        <Notice>These are the first matches. Type more to narrow them.</Notice>
      )}
      <div class="card matches">
        {[...files].map(([path, matches]) => (
          <section key={path}>
            <a class="row" href={fileHref(instance, path)}>
              <Icon name="file" />
              <strong class="clipped">{visible(relativeTo(folder, path))}</strong>
            </a>
            {matches.map(
              (match) =>
                match.line != null && (
                  <a key={match.line} class="row" href={fileHref(instance, path, match.line)}>
                    <code class="faint">{Number(match.line)}</code>
                    <Excerpt line={match.text ?? ""} text={text} />
                  </a>
                ),
            )}
          </section>
        ))}
      </div>
    </>
  );
}

function Excerpt({ line, text }: { line: string; text: string }) {
  const at = line.toLowerCase().indexOf(text.toLowerCase());
  if (at < 0) return <code class="clipped">{visible(line)}</code>;
  return (
    <code class="clipped">
      {visible(at > 40 ? `…${line.slice(at - 30, at)}` : line.slice(0, at))}
      <mark>{visible(line.slice(at, at + text.length))}</mark>
      {visible(line.slice(at + text.length))}
    </code>
  );
}
