import { useEffect, useMemo } from "preact/hooks";
import type { FileItem, Instance } from "towline";
import { useLoad } from "../load.ts";
import { can } from "../login.ts";
import { instanceHref, replace, route } from "../router.ts";
import { bytes, count, visible } from "../text/format.ts";
import { DropZone, pickFiles } from "../ui/drop-zone.tsx";
import { Icon } from "../ui/icon.tsx";
import { LongTable } from "../ui/long-table.tsx";
import { type Action, Menu } from "../ui/menu.tsx";
import { SearchBox } from "../ui/search-box.tsx";
import { Empty, Notice, Pending, Stale } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import { reportFailure } from "../ui/toasts.tsx";
import { actionsFor, askForNew } from "./actions.tsx";
import { Crumbs, fileHref } from "./crumbs.tsx";
import { fromChooser, fromDrop, type Picked } from "./dropped.ts";
import { SearchResults } from "./search.tsx";
import { upload, uploadsEnded } from "./uploads.tsx";

/** A folder with more entries than this is listed again only after a change from here. */
const MAX_POLLED = 1000;

interface Props {
  instance: Instance;
  path: string;
}

export function Folder({ instance, path }: Props) {
  const search = route.value.query.get("q") ?? "";
  // Polling, since a watch would hold one of the six connections that a browser's tabs share.
  const load = useLoad(
    path,
    (signal) => instance.files.listPage(path, { signal }),
    (page) => (page.items.length > MAX_POLLED ? undefined : 3000),
  );
  const ended = uploadsEnded.value;
  useEffect(() => void (load.value && load.reload()), [ended]);

  const send = (picked: Picked[]) => upload(instance, path, picked);
  const sendChosen = (files: File[]) => send(fromChooser(files));
  const uploads: Action[] = [
    { label: "Files", icon: "file", run: () => pickFiles(sendChosen) },
    { label: "A folder", icon: "folder", run: () => pickFiles(sendChosen, true) },
  ];
  const additions: Action[] = [
    { label: "File", icon: "file", run: () => askForNew(instance, path, "file") },
    { label: "Folder", icon: "folder", run: () => askForNew(instance, path, "folder") },
  ];
  return (
    <DropZone
      class="fill"
      hint="Drop to upload into this folder"
      onDrop={
        can("files:write")
          ? (transfer) => fromDrop(transfer).then(send).catch(reportFailure)
          : undefined
      }
    >
      <div class="page">
        <header class="toolbar files-head">
          <Crumbs instance={instance} path={path} />
          <SearchBox
            label="Search names and contents"
            value={search}
            onInput={(q) => replace(instanceHref(instance.id, "files", { path, q }))}
          />
          {can("files:write") && (
            <>
              <Menu label="New" icon="plus" actions={additions}>
                New
              </Menu>
              <Menu label="Upload" icon="upload" actions={uploads}>
                Upload
              </Menu>
            </>
          )}
        </header>
        {search ? (
          <SearchResults instance={instance} folder={path} text={search} />
        ) : load.value ? (
          <>
            <Stale error={load.error} />
            {load.value.next && (
              <Notice>
                These are the first {count(load.value.items.length, "entry", "entries")}. Search to
                find others.
              </Notice>
            )}
            <Entries instance={instance} items={load.value.items} onChange={load.reload} />
          </>
        ) : (
          <Pending what="the folder" load={load} />
        )}
      </div>
    </DropZone>
  );
}

const byName = new Intl.Collator(undefined, { numeric: true }).compare;

function Entries({
  instance,
  items,
  onChange,
}: {
  instance: Instance;
  items: FileItem[];
  onChange: () => void;
}) {
  const sorted = useMemo(
    () =>
      items.toSorted(
        (a, b) => Number(b.is_directory) - Number(a.is_directory) || byName(a.name, b.name),
      ),
    [items],
  );
  if (!items.length) {
    return (
      <div class="card fill">
        <Empty icon="folder" title="This folder is empty">
          {can("files:write") && <p>Drop files or folders here to upload them.</p>}
        </Empty>
      </div>
    );
  }
  const cells = (item: FileItem) => (
    <>
      <td class="row">
        <Icon name={item.is_directory ? "folder" : "file"} />
        <a class="row-link clipped" href={fileHref(instance, item.path)}>
          {visible(item.name)}
        </a>
        {item.link_target && <small class="clipped">→ {visible(item.link_target)}</small>}
      </td>
      <td class="muted">{!item.is_directory && bytes(item.size)}</td>
      <td class="muted">
        <Time at={item.modified_time} />
      </td>
      <td>
        <Menu
          label={`Actions for ${visible(item.name)}`}
          actions={actionsFor(instance, item, onChange)}
        />
      </td>
    </>
  );
  return (
    <LongTable
      label="Files"
      class="entries"
      headings={["Name", "Size", "Modified", ""]}
      items={sorted}
      rowHeight={42}
      keyOf={(item) => item.path}
      cells={cells}
    />
  );
}
