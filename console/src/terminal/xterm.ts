// Loaded when a terminal or a process's output is first shown.
import "./styles.ts";
import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";

const FONT = '"JetBrains Mono", ui-monospace, monospace';

/** Dark in both themes, since programs choose their colours for a dark screen. */
const THEME = {
  background: "#0c0d10",
  foreground: "#dfe2e8",
  cursor: "#7fabff",
  selectionBackground: "#2563eb66",
  black: "#24272e",
  red: "#f47070",
  green: "#4ed08a",
  yellow: "#f0b64d",
  blue: "#6ea1ff",
  magenta: "#c792f5",
  cyan: "#4fd0d9",
  white: "#dfe2e8",
  brightBlack: "#7d8492",
  brightRed: "#ff9797",
  brightGreen: "#86e6b1",
  brightYellow: "#fad287",
  brightBlue: "#9dc0ff",
  brightMagenta: "#dcb6fb",
  brightCyan: "#8ae6ec",
  brightWhite: "#ffffff",
};

/** A terminal that fills `parent` until `signal` aborts. */
export async function openScreen(
  parent: HTMLElement,
  isInteractive: boolean,
  signal: AbortSignal,
): Promise<Terminal> {
  // A cell is measured once, so the font must be there first.
  await document.fonts.load(`13px ${FONT}`).catch(console.warn);
  signal.throwIfAborted();
  const screen = new Terminal({
    fontFamily: FONT,
    fontSize: 13,
    lineHeight: 1.15,
    theme: THEME,
    scrollback: 10_000,
    cursorBlink: isInteractive,
    cursorInactiveStyle: isInteractive ? "outline" : "none",
    disableStdin: !isInteractive,
    convertEol: !isInteractive,
    // A link's text need not be its address, so the sandbox's links open nothing.
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon();
  screen.loadAddon(fit);
  screen.open(parent);
  fit.fit();
  screen.attachCustomKeyEventHandler((event) => {
    const isCopy = event.ctrlKey && event.key === "c" && screen.hasSelection();
    if (isCopy) setTimeout(() => screen.clearSelection());
    const isLeaving = event.key === "Escape" && event.shiftKey;
    if (isLeaving) document.querySelector<HTMLElement>("[aria-current=page]")?.focus();
    return isInteractive && !isCopy && !isLeaving;
  });
  const observer = new ResizeObserver(() => fit.fit());
  observer.observe(parent);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    screen.dispose();
  });
  return screen;
}
