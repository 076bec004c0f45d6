// A file's content, as far as a page can show it.
import type { Instance } from "towline";
import { bytes } from "../text/format.ts";
import { extensionOf } from "../text/paths.ts";

const MAX_TEXT = 1024 * 1024;
const MAX_IMAGE = 32 * 1024 * 1024;

/** Not SVG, which can hold scripts and stays text. */
const IMAGES = /^(png|jpe?g|gif|webp|avif|bmp|ico)$/;

export interface Text {
  kind: "text";
  /** With LF for each line's end, as a text area gives it back. */
  text: string;
  lineEnd: string;
  mark: string;
  etag: string | undefined;
  /** Why saving it would lose something. */
  readOnly?: string;
}

export type Content = Text | { kind: "image"; blob: Blob } | { kind: "other"; why: string };

export async function readContent(
  instance: Instance,
  path: string,
  signal: AbortSignal,
): Promise<Content> {
  const extension = extensionOf(path);
  const isImage = IMAGES.test(extension);
  const most = isImage ? MAX_IMAGE : MAX_TEXT;
  const opened = await instance.files.open(path, { signal });
  const chunks: Uint8Array<ArrayBuffer>[] = [];
  let size = 0;
  // The sandbox may send more than it said.
  for await (const chunk of opened) {
    chunks.push(chunk as Uint8Array<ArrayBuffer>);
    size += chunk.length;
    if (size > most) break;
  }
  if (!isImage)
    return textOf(await new Blob(chunks).slice(0, most).arrayBuffer(), size > most, opened.etag);
  if (size > most) return { kind: "other", why: `This image is over ${bytes(most)}` };
  return { kind: "image", blob: new Blob(chunks, { type: `image/${extension}` }) };
}

function textOf(buffer: ArrayBuffer, isCut: boolean, etag: string | undefined): Content {
  const data = new Uint8Array(buffer);
  if (data.includes(0)) return { kind: "other", why: "This file is not text" };
  const whole = new TextDecoder("utf-8", { ignoreBOM: true }).decode(data);
  const mark = whole.startsWith("\ufeff") ? "\ufeff" : "";
  const lineEnd = /\r\n?|\n/.exec(whole)?.[0] ?? "\n";
  const text: Text = {
    kind: "text",
    text: whole.slice(mark.length).replace(/\r\n?/g, "\n"),
    lineEnd,
    mark,
    etag,
  };
  const saved = encode(text, text.text);
  if (isCut) {
    text.readOnly = `This is the first ${bytes(MAX_TEXT)}. Download the file for all of it.`;
  } else if (saved.length !== data.length || saved.some((byte, at) => byte !== data[at])) {
    text.readOnly =
      "This file is not UTF-8, or mixes line ends, so editing it here would damage it.";
  }
  return text;
}

/** `edited`, with the byte order mark and the line ends that the file had. */
export function encode({ mark, lineEnd }: Text, edited: string): Uint8Array {
  return new TextEncoder().encode(mark + edited.replaceAll("\n", lineEnd));
}
