// What goes into a request's URL and headers.

/** In its usual spelling, without a slash at its end. */
export function frontendUrl(text: string): string {
  const url = /^https?:\/\//i.test(text.trim()) ? new URL(text) : undefined;
  if (!url) throw new TypeError("the frontend's URL must start with http:// or https://");
  if (url.username || url.password || url.search || url.hash) {
    throw new TypeError("the frontend's URL takes no user, password or query");
  }
  return (url.origin + url.pathname).replace(/\/+$/, "");
}

/** Its message leaves the value out, which may be a secret. */
export function headerValue(what: string, text: string): string {
  const value = text.trim();
  if (!/^[ -~]*$/.test(value)) throw new TypeError(`${what} must be printable ASCII`);
  return value;
}

export function idempotency(key: string | undefined): Record<string, string> {
  if (key === undefined) return {};
  if (!key.trim()) throw new TypeError("idempotencyKey is empty");
  return { "idempotency-key": headerValue("idempotencyKey", key) };
}

/** Not `randomUUID`, which a page that came over plain HTTP lacks. */
export function randomId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function isInstanceId(text: string): boolean {
  return /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(text);
}

/** `text` as one segment of a path, whatever it holds. */
export function segment(text: string | undefined): string {
  if (!text || text === "." || text === "..") {
    throw new TypeError(`${JSON.stringify(text)} is not an ID`);
  }
  return encodeURIComponent(text);
}

/** Whether it begins with `~` or `~user`, and not with a file's name such as `~$report.docx`. */
export function isInAHome(path: string): boolean {
  return /^~([\w.-]*\/|[\w-]*$)/.test(path);
}
