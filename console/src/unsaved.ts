/** Work that closing the tab would lose. While there is any, the browser asks first. */
export const unsaved = new Set<unknown>();

addEventListener("beforeunload", (event) => unsaved.size && event.preventDefault());
