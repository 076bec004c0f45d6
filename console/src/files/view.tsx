import type { Sandbox } from "../instance/sandbox.ts";
import { useLoad } from "../load.ts";
import { route } from "../router.ts";
import { Pending } from "../ui/states.tsx";
import { Crumbs } from "./crumbs.tsx";
import { FileView } from "./file.tsx";
import { Folder } from "./folder.tsx";
import "./files.css";

export function FilesView({ instance, info }: Sandbox) {
  const path = route.value.query.get("path") ?? info.workspace;
  const load = useLoad(path, (signal) => instance.files.stat(path, { signal }));
  const item = load.value;
  if (item?.is_directory) return <Folder key={path} instance={instance} path={item.path} />;
  if (item) return <FileView key={path} instance={instance} item={item} />;
  return (
    <div class="page">
      <header class="toolbar files-head">
        <Crumbs instance={instance} path={path} />
      </header>
      <Pending what="the files" load={load} />
    </div>
  );
}
