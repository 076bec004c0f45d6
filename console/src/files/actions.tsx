import type { FileItem, Instance } from "towline";
import { can } from "../login.ts";
import { go } from "../router.ts";
import { hasReason } from "../sdk.ts";
import { visible } from "../text/format.ts";
import { join, parentOf } from "../text/paths.ts";
import { Dialog, Field, openDialog } from "../ui/dialog.tsx";
import type { Action } from "../ui/menu.tsx";
import { fileHref } from "./crumbs.tsx";
import { download } from "./download.ts";

export function actionsFor(instance: Instance, item: FileItem, onChange: () => void): Action[] {
  const { files } = instance;
  const name = visible(item.name);
  const isTree = item.is_directory && !item.link_target;
  const label = item.is_directory ? "Download as .tar.gz" : "Download";
  const reading: Action = { label, icon: "download", run: () => download(instance, item) };
  if (!can("files:write")) return [reading];

  const rename = (field: (name: string) => string) =>
    files.move(item.path, join(parentOf(item.path), field("name"))).then(onChange);
  const remove = () => files.remove(item.path, { recursive: isTree }).then(onChange);
  const askToRename = () =>
    openDialog(
      <Dialog title={`Rename ${name}`} action="Rename" onSubmit={rename}>
        <Field label="Name" name="name" initial={item.name} required />
      </Dialog>,
    );
  const askToDelete = () =>
    openDialog(
      <Dialog title={`Delete ${name}?`} action="Delete" isDangerous onSubmit={remove}>
        <p>{isTree && "All that is in it is deleted too. "}This cannot be undone.</p>
      </Dialog>,
    );
  return [
    reading,
    { label: "Rename", icon: "edit", run: askToRename },
    { label: "Delete", icon: "trash", isDangerous: true, run: askToDelete },
  ];
}

export function askForNew(instance: Instance, folder: string, kind: "file" | "folder"): void {
  const make = async (field: (name: string) => string) => {
    const path = join(folder, field("name"));
    try {
      if (kind === "file") await instance.files.write(path, "", { overwrite: false });
      else await instance.files.mkdir(path, { recursive: true });
    } catch (error) {
      throw hasReason(error, "precondition_failed")
        ? new Error("A file has that name already.")
        : error;
    }
    go(fileHref(instance, path));
  };
  openDialog(
    <Dialog title={`New ${kind}`} action="Create" onSubmit={make}>
      <Field label="Name" name="name" required />
    </Dialog>,
  );
}
