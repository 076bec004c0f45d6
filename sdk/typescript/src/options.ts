/** Plain JavaScript has no type checker to catch a misspelt `network` or `gitignore`. */
export function refuseUnknown<T extends object>(options: T, known: readonly (keyof T)[]): void {
  const unknown = Object.keys(options).filter((name) => !known.includes(name as keyof T));
  if (unknown.length) throw new TypeError(`there is no option ${unknown.join(", ")}`);
}
