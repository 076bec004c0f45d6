// What outlasts a reload. The console works without it, so a full or forbidden store is no error.

const PREFIX = "towline.";

/** The tab's, or the one that all tabs share. Even to look one up can throw. */
type Store = "sessionStorage" | "localStorage";

/** What a store refused, which lasts until the page is left. */
const unsaved = new Map<string, unknown>();

function guarded<T>(store: Store, use: (storage: Storage) => T): T | undefined {
  try {
    return use(window[store]);
  } catch {
    return undefined;
  }
}

export function recall<T>(key: string, store: Store = "sessionStorage"): T | undefined {
  const saved = guarded(store, (storage) => JSON.parse(storage.getItem(PREFIX + key) ?? "null"));
  return saved ?? (unsaved.get(key) as T | undefined);
}

export function remember(key: string, value: unknown, store: Store = "sessionStorage"): void {
  unsaved.set(key, value);
  guarded(store, (storage) => {
    storage.removeItem(PREFIX + key);
    if (value !== undefined) storage.setItem(PREFIX + key, JSON.stringify(value));
    unsaved.delete(key);
  });
}

/** All that is the tab's. */
export function forgetAll(): void {
  unsaved.clear();
  guarded("sessionStorage", (storage) => {
    for (const key of Object.keys(storage)) {
      if (key.startsWith(PREFIX)) storage.removeItem(key);
    }
  });
}
