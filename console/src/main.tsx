import "./ui/base.css";
import "./ui/parts.css";
import { render } from "preact";
import { App } from "./app.tsx";
import { followLink } from "./link.tsx";
import { resume } from "./login.ts";

// A file that misses a drop zone would replace the page.
for (const type of ["dragover", "drop"] as const) {
  addEventListener(
    type,
    (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
  );
}

addEventListener("hashchange", ({ oldURL }) => followLink(new URL(oldURL).hash || undefined));
if (!followLink()) resume();
render(<App />, document.body);
