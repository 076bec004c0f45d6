// An agent's Markdown, as nodes. No HTML is ever parsed, and nothing is loaded.
import MarkdownIt, { type Token } from "markdown-it";
import { type ComponentChild, h } from "preact";
import { useMemo } from "preact/hooks";
import { CodeBlock } from "./code.tsx";
import "./text.css";

const parser = MarkdownIt({ html: false, linkify: true, breaks: true });
// `main.py` and `notes.md` are files, though `.py` and `.md` are also domains.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

const TAGS = /^(p|h[1-6]|ul|ol|li|blockquote|strong|em|s|table|thead|tbody|tr|th|td)$/;

/** Longer text is shown as it is, since a page of that many nodes would hang. */
const MAX_LENGTH = 200_000;

/** Where a link to a path in the sandbox leads, if anywhere. */
type FileHref = (path: string) => string | undefined;

export function Markdown({ text, fileHref }: { text: string; fileHref: FileHref }) {
  const nodes = useMemo(
    () =>
      text.length > MAX_LENGTH ? <pre>{text}</pre> : toNodes(parser.parse(text, {}), fileHref),
    [text, fileHref],
  );
  return <div class="markdown">{nodes}</div>;
}

function toNodes(tokens: Token[], fileHref: FileHref): ComponentChild[] {
  const open: { token: Token; siblings: ComponentChild[] }[] = [];
  let nodes: ComponentChild[] = [];
  for (const token of tokens) {
    if (token.nesting === 1) {
      open.push({ token, siblings: nodes });
      nodes = [];
    } else if (token.nesting === 0) {
      nodes.push(leaf(token, fileHref));
    } else {
      const parent = open.pop();
      if (!parent) continue;
      parent.siblings.push(branch(parent.token, nodes, fileHref));
      nodes = parent.siblings;
    }
  }
  return nodes;
}

function branch(token: Token, children: ComponentChild[], fileHref: FileHref): ComponentChild {
  if (token.tag === "a") return link(`${token.attrGet("href")}`, children, fileHref);
  if (token.hidden || !TAGS.test(token.tag)) return children;
  const align = /right|center/.exec(`${token.attrGet("style")}`)?.[0];
  const start = token.attrGet("start") ?? undefined;
  const node = h(token.tag, { class: align, start }, children);
  return token.tag === "table" ? <div class="wide">{node}</div> : node;
}

function leaf(token: Token, fileHref: FileHref): ComponentChild {
  switch (token.type) {
    case "inline":
      return toNodes(token.children ?? [], fileHref);
    case "code_inline":
      return <code>{token.content}</code>;
    case "fence":
    case "code_block":
      return <CodeBlock text={token.content.replace(/\n$/, "")} language={token.info.trim()} />;
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    case "image":
      return link(`${token.attrGet("src")}`, `Image: ${token.content || "untitled"}`, fileHref);
    default:
      return token.content;
  }
}

function link(target: string, children: ComponentChild, fileHref: FileHref): ComponentChild {
  if (/^(https?:\/\/|mailto:)/i.test(target)) {
    // A link to the console itself could carry a token, and log a tab in as someone else.
    if (!URL.canParse(target) || new URL(target).origin === location.origin) return children;
    return (
      <a href={target} title={target} target="_blank" rel="noopener noreferrer">
        {children}
      </a>
    );
  }
  const isPath = !/^([a-z][\w+.-]*:|\/\/|#|$)/i.test(target);
  const href = isPath ? fileHref(parser.normalizeLinkText(target)) : undefined;
  return href ? <a href={href}>{children}</a> : children;
}
