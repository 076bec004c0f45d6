import { effect, signal } from "@preact/signals";
import { recall, remember } from "./storage.ts";

const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");
const chosen = () => recall<string>("theme", "localStorage") ?? systemTheme();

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
  remember("theme", theme.value === systemTheme() ? undefined : theme.value, "localStorage");
}
