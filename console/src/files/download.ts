import type { FileItem, Instance } from "towline";
import { API_URL, login } from "../login.ts";
import { nameOf } from "../text/paths.ts";

/**
 * Leaves the transfer to the browser, which streams it to disk. The address stays in its list of
 * downloads, so the token in it can only read, and only for a minute.
 */
export async function download(
  { id }: Instance,
  { path, is_directory }: Pick<FileItem, "path" | "is_directory">,
) {
  const reach = is_directory ? { scopes: ["files:read" as const] } : { path };
  const { token } = await login().client.mintToken({ ttl: 60, instance: id, ...reach });
  const query = new URLSearchParams({ path, token, ...(is_directory && { gzip: "true" }) });
  const link = document.createElement("a");
  link.href = `${API_URL}/api/agent/${id}/files/${is_directory ? "archive" : "download"}?${query}`;
  link.download = is_directory ? `${nameOf(path) || "root"}.tar.gz` : nameOf(path);
  link.click();
}
