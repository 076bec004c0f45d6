// Absolute paths in a sandbox.

export function nameOf(path: string): string {
  return path.slice(path.lastIndexOf("/") + 1);
}

export function parentOf(path: string): string {
  return path.slice(0, path.lastIndexOf("/")) || "/";
}

export function join(folder: string, name: string): string {
  return `${folder === "/" ? "" : folder}/${name}`;
}

/** As it is if it is outside `folder`. */
export function relativeTo(folder: string, path: string): string {
  const start = join(folder, "");
  return path.startsWith(start) ? path.slice(start.length) : path;
}

export function extensionOf(path: string): string {
  return nameOf(path).split(".").pop()?.toLowerCase() ?? "";
}
