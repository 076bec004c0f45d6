// The files and folders that a user has dropped or picked.

export interface Picked {
  /** Relative to where they go. */
  path: string;
  /** A folder that is empty has none. */
  file?: File;
}

export function fromChooser(files: File[]): Picked[] {
  return files.map((file) => ({ path: file.webkitRelativePath || file.name, file }));
}

/** Must be called during the event, after which the transfer is empty. */
export async function fromDrop(transfer: DataTransfer): Promise<Picked[]> {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry?.isDirectory ? walk(entry) : fromChooser(file ? [file] : []);
  });
  return (await Promise.all(found)).flat();
}

async function walk(entry: FileSystemEntry): Promise<Picked[]> {
  const path = entry.fullPath.slice(1);
  if (!entry.isDirectory) {
    const file = await new Promise<File>((...ends) => (entry as FileSystemFileEntry).file(...ends));
    return [{ path, file }];
  }
  const reader = (entry as FileSystemDirectoryEntry).createReader();
  const found: Picked[][] = [];
  for (;;) {
    const batch = await new Promise<FileSystemEntry[]>((...ends) => reader.readEntries(...ends));
    if (!batch.length) return found.length ? found.flat() : [{ path }];
    found.push(...(await Promise.all(batch.map(walk))));
  }
}
