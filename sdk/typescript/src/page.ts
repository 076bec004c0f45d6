/** Pass `next` as `after` to get the page that follows. The last has none. */
export interface Page<T> {
  items: T[];
  next: string | undefined;
}

/** Fetches a page only when the caller reaches it. */
export async function* everyItem<T>(
  fetchPage: (after: string | undefined) => Promise<Page<T>>,
): AsyncGenerator<T, void> {
  let after: string | undefined;
  do {
    const page = await fetchPage(after);
    yield* page.items;
    after = page.next;
  } while (after);
}
