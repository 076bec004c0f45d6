import { effect, signal } from "@preact/signals";

const KEY = "towline.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");
const chosen = () => localStorage.getItem(KEY) ?? systemTheme();

export const theme = signal(chosen());

system.addEventListener("change", () => {
  theme.value = chosen();
});
effect(() => {
  document.documentElement.dataset.theme = theme.value;
});

/** Coming back to the system's theme follows the system again. */
export function switchTheme(): void {
  theme.value = theme.value === "dark" ? "light" : "dark";
  if (theme.value === systemTheme()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, theme.value);
}
