// The request that starts a turn. Attachments make it a form, whose files are read as it is sent.

import { headerValue, randomId } from "./address.js";
import type { Request, SandboxHttp } from "./http.js";
import { refuseUnknown } from "./options.js";
import type { Platform } from "./platform.js";
import { type Content, type Progress, type Source, sourceOf } from "./source.js";
import type { Abortable } from "./time.js";

export const INPUT = "POST …/input";

/** A string is a data URL, or else in Node a local path, so do not pass on an untrusted one. */
export type Attachment = string | Blob | { name: string; data: Content; mimeType?: string };

export interface InputOptions extends Abortable {
  files?: readonly Attachment[];
  images?: readonly Attachment[];
  /** The session to start or continue. */
  sessionId?: string | undefined;
  /** A repeat joins the first one's turn. */
  idempotencyKey?: string;
  /** With `false` the reply has no `session.messages`, which a long session is slow to send. */
  history?: boolean;
  /** Whether the reply lists the workspace's files that the turn changed. */
  changes?: boolean;
  /** Follows the sending of attachments. */
  onProgress?: Progress;
}

const OPTIONS = ["files", "images", "sessionId", "idempotencyKey", "history", "changes"] as const;

export async function inputRequest(
  http: SandboxHttp,
  prompt: string,
  options: InputOptions,
): Promise<Request<typeof INPUT>> {
  refuseUnknown(options, ["signal", "onProgress", ...OPTIONS]);
  const { files = [], images = [], sessionId, signal, onProgress } = options;
  if (!Array.isArray(files) || !Array.isArray(images)) {
    throw new TypeError("files and images must be arrays");
  }
  if (options.changes) await http.requireChecks("changes", options);
  const headers = http.once(options.idempotencyKey);
  const request = { headers, query: { changes: options.changes || undefined }, signal };
  if (!files.length && !images.length) {
    return { ...request, json: { prompt, session_id: sessionId } };
  }
  const boundary = randomId();
  const body: Source[] = [];
  const add = (head: string, content: Source): void => {
    const start = `--${boundary}\r\nContent-Disposition: form-data; ${head}\r\n\r\n`;
    body.push(sourceOf(start), content, sourceOf("\r\n"));
  };
  add('name="prompt"', sourceOf(prompt));
  if (sessionId !== undefined) add('name="session_id"', sourceOf(sessionId));
  for (const [field, attachments] of Object.entries({ file: files, image: images })) {
    for (const attachment of attachments) {
      const { name, type, source } = await describe(attachment, field, http.platform);
      const mime = headerValue("mimeType", type || "application/octet-stream");
      add(`name="${field}"; filename="${quoted(name)}"\r\nContent-Type: ${mime}`, source);
    }
  }
  body.push(sourceOf(`--${boundary}--\r\n`));
  headers["content-type"] = `multipart/form-data; boundary=${boundary}`;
  return { ...request, body, onProgress };
}

async function describe(
  attachment: Attachment,
  stem: string,
  platform: Platform,
): Promise<{ name: string; type?: string | undefined; source: Source }> {
  if (typeof attachment === "string") {
    if (/^data:/i.test(attachment)) {
      return describe(await (await fetch(attachment)).blob(), stem, platform);
    }
    const source = await platform.openFile(attachment);
    return { name: source.name, source };
  }
  if (attachment instanceof Blob) {
    // Agents' tools go by a file's extension.
    const extension = attachment.type.match(/\/(png|jpeg|gif|webp|pdf|json|csv|html)\b/)?.[1];
    const name = (attachment as File).name || (extension ? `${stem}.${extension}` : stem);
    return { name, type: attachment.type, source: sourceOf(attachment) };
  }
  const { name, data, mimeType } = attachment;
  if (typeof name !== "string") throw new TypeError("pass an attachment's bytes as { name, data }");
  const type = mimeType ?? (data instanceof Blob ? data.type : undefined);
  return { name, type, source: sourceOf(data) };
}

/** The server keeps the last component only, which leaves no backslash to escape. */
function quoted(name: string): string {
  const last = name.slice(Math.max(name.lastIndexOf("/"), name.lastIndexOf("\\")) + 1);
  return last.replace(/\p{Cc}/gu, "_").replaceAll('"', '\\"');
}
