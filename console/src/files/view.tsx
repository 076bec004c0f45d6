import type { Sandbox } from "../instance/sandbox.ts";
import { useLoad } from "../load.ts";
import { route } from "../router.ts";
import { visible } from "../text/format.ts";
import { Notice, Pending } from "../ui/states.tsx";
import { Crumbs, fileHref } from "./crumbs.tsx";
import { draftOf, pathsWithDrafts } from "./editor.tsx";
import { FileView } from "./file.tsx";
import { Folder } from "./folder.tsx";
import "./files.css";

export function FilesView({ instance, info }: Sandbox) {
  const path = route.value.query.get("path") ?? info.workspace;
  const load = useLoad(path, (signal) => instance.files.stat(path, { signal }));
  const item = load.value;
  const found = item?.path ?? path;
  if (draftOf(instance, found) || (item && !item.is_directory))
    return (
      <FileView key={found} instance={instance} path={found} item={item} onEdited={load.reload} />
    );
  if (item) {
    return (
      <>
        <div class="banner">
          {pathsWithDrafts(instance).map((edited) => (
            <Notice key={edited}>
              You have an unsaved edit of <a href={fileHref(instance, edited)}>{visible(edited)}</a>
              .
            </Notice>
          ))}
        </div>
        <Folder key={path} instance={instance} path={item.path} />
      </>
    );
  }
  return (
    <div class="page">
      <header class="toolbar files-head">
        <Crumbs instance={instance} path={path} />
      </header>
      <Pending what="the files" load={load} />
    </div>
  );
}
