// Loaded when code is first shown. Only Prism's tokenizer is used, never its HTML.
import Prism from "prismjs";
import "prismjs/components/prism-bash";
import "prismjs/components/prism-c";
import "prismjs/components/prism-go";
import "prismjs/components/prism-json";
import "prismjs/components/prism-python";
import "prismjs/components/prism-rust";
import "prismjs/components/prism-sql";
import "prismjs/components/prism-toml";
import "prismjs/components/prism-typescript";
import "prismjs/components/prism-yaml";
import { type ComponentChild, h } from "preact";

Prism.manual = true;

const ALIASES = new Map(
  Object.entries({ rs: "rust", tsx: "ts", jsx: "js", mjs: "js", h: "c", cpp: "c", java: "clike" }),
);

/** `language` is a name or a file's extension. */
export function highlight(text: string, language: string): ComponentChild {
  const grammar = Prism.languages[ALIASES.get(language) ?? language];
  return typeof grammar === "object" ? toNodes(Prism.tokenize(text, grammar)) : text;
}

function toNodes(stream: Prism.TokenStream): ComponentChild {
  if (typeof stream === "string") return stream;
  if (Array.isArray(stream)) return stream.map(toNodes);
  return h("span", { "data-token": stream.type }, toNodes(stream.content));
}
