export type Chunks = AsyncIterable<Uint8Array>;

/** A string is sent as UTF-8. A stream of bytes is read once. */
export type Content = string | Blob | ArrayBuffer | ArrayBufferView | AsyncIterable<Uint8Array>;

/** Called with the bytes moved so far, and the total if it is known. */
export type Progress = (done: number, total: number | undefined) => void;

/** Bytes to send. Only those of known size can be read again, or from an offset. */
export interface Source {
  size: number | undefined;
  from(offset: number): Blob | Chunks;
}

export function sourceOf(content: Content): Source {
  if (content instanceof Blob) return { size: content.size, from: (at) => content.slice(at) };
  if (
    typeof content === "string" ||
    content instanceof ArrayBuffer ||
    ArrayBuffer.isView(content)
  ) {
    return sourceOf(new Blob([content as BlobPart]));
  }
  if (Symbol.asyncIterator in Object(content)) return { size: undefined, from: () => content };
  throw new TypeError("content must be a string, bytes, a Blob or a stream of bytes");
}

export function sizeOf(sources: readonly Source[]): number | undefined {
  const total = sources.reduce((sum, source) => sum + (source.size ?? Number.NaN), 0);
  return Number.isNaN(total) ? undefined : total;
}

export async function gather(chunks: Chunks): Promise<Uint8Array<ArrayBuffer>> {
  const pieces = [];
  for await (const chunk of chunks) pieces.push(chunk);
  return concat(pieces);
}

export function concat(pieces: readonly Uint8Array[]): Uint8Array<ArrayBuffer> {
  const whole = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, 0));
  let at = 0;
  for (const piece of pieces) {
    whole.set(piece, at);
    at += piece.length;
  }
  return whole;
}

/** It keeps a byte order mark, so that text which is written back is the same. */
export function decode(bytes: Uint8Array): string {
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
}

export function encode(text: string): Uint8Array {
  return new TextEncoder().encode(text);
}
