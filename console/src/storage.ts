// What a tab remembers across a reload. The console works without it, so a full or forbidden store is no error.

export function recall<T>(key: string): T | undefined {
  try {
    return JSON.parse(sessionStorage.getItem(`towline.${key}`) ?? "null") ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(key: string, value: unknown): void {
  try {
    sessionStorage.removeItem(`towline.${key}`);
    if (value !== undefined) sessionStorage.setItem(`towline.${key}`, JSON.stringify(value));
  } catch {
    // See above.
  }
}

export function forgetAll(): void {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith("towline.")) sessionStorage.removeItem(key);
  }
}
