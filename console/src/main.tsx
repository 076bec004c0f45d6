import "./ui/base.css";
import "./ui/parts.css";
import { render } from "preact";
import { App } from "./app.tsx";
import { start } from "./login.ts";

// A file that misses a drop zone would replace the page.
for (const type of ["dragover", "drop"] as const) {
  addEventListener(
    type,
    (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
  );
}

start();
render(<App />, document.body);
