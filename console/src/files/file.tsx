import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { FileItem, Instance } from "towline";
import { useLoad } from "../load.ts";
import { can } from "../login.ts";
import { route } from "../router.ts";
import { hasReason } from "../sdk.ts";
import { Code } from "../text/code.tsx";
import { bytes, visible } from "../text/format.ts";
import { extensionOf } from "../text/paths.ts";
import { Button } from "../ui/button.tsx";
import { Empty, Notice, Pending, Stale } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { type Content, readContent } from "./content.ts";
import { Crumbs } from "./crumbs.tsx";
import { download } from "./download.ts";
import { draftOf, Editor } from "./editor.tsx";

interface Props {
  instance: Instance;
  path: string;
  /** None if only an unsaved edit is left of it. */
  item: FileItem | undefined;
  onEdited: () => void;
}

export function FileView({ instance, path, item: first, onEdited }: Props) {
  const [isEditing, setEditing] = useState(() => draftOf(instance, path) !== undefined);
  const stat = useLoad(path, (signal) => instance.files.stat(path, { signal }), 3000);
  const item = stat.value ?? first;
  const load = useLoad(path, (signal) => readContent(instance, path, signal));
  // The file is read again when it changes, so the view follows it and the editor can warn.
  const version = `${item?.size} ${item?.modified_time}`;
  useEffect(() => void ((load.value || load.error) && load.reload()), [version]);

  const content = load.value;
  const current = content?.kind === "text" ? content : draftOf(instance, path)?.base;
  if (isEditing && current) {
    const isGone =
      hasReason(stat.error, "path_not_found") ||
      item?.is_directory === true ||
      (content !== undefined && content.kind !== "text");
    const close = () => {
      setEditing(false);
      load.reload();
      stat.reload();
      onEdited();
    };
    return (
      <Editor instance={instance} path={path} current={current} isGone={isGone} onClose={close} />
    );
  }
  if (!item) return <Pending what="the file" load={stat} />;
  return (
    <div class="page">
      <header class="toolbar files-head">
        <Crumbs instance={instance} path={path} />
        <small>
          {bytes(item.size)} · <Time at={item.modified_time} />
        </small>
        <span class="push" />
        {content?.kind === "text" && !content.readOnly && can("files:write") && (
          <Button icon="edit" onClick={() => setEditing(true)}>
            Edit
          </Button>
        )}
        <Button icon="download" onClick={() => download(instance, item)}>
          Download
        </Button>
      </header>
      {content && <Stale error={stat.error} />}
      {content ? <Body content={content} path={path} /> : <Pending what="the file" load={load} />}
    </div>
  );
}

function Body({ content, path }: { content: Content; path: string }) {
  if (content.kind === "image") return <Picture blob={content.blob} />;
  if (content.kind === "other" || !content.text) {
    return (
      <div class="card fill">
        <Empty icon="file" title={content.kind === "other" ? content.why : "This file is empty"}>
          {content.kind === "other" && <p>Download it to open it.</p>}
        </Empty>
      </div>
    );
  }
  return (
    <>
      {content.readOnly && <Notice>{content.readOnly}</Notice>}
      <Source text={content.text} language={extensionOf(path)} />
    </>
  );
}

function Source({ text, language }: { text: string; language: string }) {
  const shown = useMemo(() => visible(text.replace(/\n$/, "")), [text]);
  const numbers = useMemo(
    () =>
      shown
        .split("\n")
        .map((_, at) => at + 1)
        .join("\n"),
    [shown],
  );
  const line = Number(route.value.query.get("line"));
  const marker = useRef<HTMLDivElement>(null);
  useEffect(() => void (line && marker.current?.scrollIntoView({ block: "center" })), [line]);
  return (
    <div class="card source">
      <div>
        {line > 0 && <div ref={marker} class="marked" style={{ "--line-number": line }} />}
        <pre class="numbers" aria-hidden="true">
          {numbers}
        </pre>
        <pre>
          <Code text={shown} language={language} />
        </pre>
      </div>
    </div>
  );
}

function Picture({ blob }: { blob: Blob }) {
  const address = useMemo(() => URL.createObjectURL(blob), [blob]);
  const [broken, setBroken] = useState<string>();
  useEffect(() => () => URL.revokeObjectURL(address), [address]);
  return (
    <div class="card picture">
      {broken === address ? (
        <Empty icon="file" title="This is not an image that the browser can show" />
      ) : (
        <img src={address} alt="The file's content" onError={() => setBroken(address)} />
      )}
    </div>
  );
}
