// Writes src/openapi.ts from the OpenAPI document of the built frontend. With --check, it fails
// if that would change the file.

import { readFile, writeFile } from "node:fs/promises";
import { compile } from "json-schema-to-typescript";
import { Frontend } from "./tests/rig.js";

const TARGET = new URL("src/openapi.ts", import.meta.url);
const JSON_TYPE = "application/json";

/** @returns {Promise<Record<string, any>>} */
async function fetchDocument() {
  const frontend = await Frontend.start();
  try {
    return await (await fetch(`${frontend.url}/openapi.json`)).json();
  } finally {
    await frontend.stop();
  }
}

/**
 * @param {Record<string, object>} properties
 * @param {string[]} required
 */
function object(properties, required = Object.keys(properties)) {
  return { type: "object", properties, required };
}

/**
 * The schema of an operation's query, JSON body and JSON answers.
 * @param {Record<string, any>} operation
 */
function route({ parameters, requestBody, responses }) {
  const query = parameters.filter((it) => it.in === "query");
  const answers = Object.entries(responses)
    .filter(([status]) => status.startsWith("2"))
    .flatMap(([, answer]) => answer.content?.[JSON_TYPE]?.schema ?? []);
  const never = { tsType: "never" };
  const fields = Object.fromEntries(query.map((it) => [it.name, it.schema]));
  const required = query.filter((it) => it.required).map((it) => it.name);
  return object({
    query: query.length ? object(fields, required) : never,
    body: requestBody?.content[JSON_TYPE]?.schema ?? never,
    answer: answers.length > 1 ? { anyOf: answers } : (answers[0] ?? never),
  });
}

/**
 * Keeps the compiler from naming a type after a title or a described `$ref`, and from taking a
 * schema that allows any value for an object's.
 * @param {string} key
 * @param {any} value
 */
function plain(key, value) {
  if (key === "title" && typeof value === "string") return undefined;
  if (
    value?.default === null &&
    Object.keys(value).every((it) => /^(default|description)$/.test(it))
  ) {
    return { ...value, tsType: "unknown" };
  }
  if (typeof value?.$ref !== "string") return value;
  return { $ref: value.$ref.replace("/components/schemas/", "/$defs/") };
}

/**
 * @param {Record<string, any>} document
 * @returns {Promise<string>}
 */
async function generate(document) {
  const routes = {};
  for (const [path, { parameters: _, ...operations }] of Object.entries(document.paths)) {
    for (const [method, operation] of Object.entries(operations)) {
      // A port's answers are its own.
      if (operation.responses.default) continue;
      routes[`${method.toUpperCase()} ${path.replace("/api/agent/{id}", "…")}`] = route(operation);
    }
  }
  const schema = { ...object(routes), $defs: document.components.schemas };
  const types = await compile(JSON.parse(JSON.stringify(schema), plain), "Routes", {
    additionalProperties: false,
    bannerComment: "// Generated from the frontend's /openapi.json by `npm run generate`.",
    ignoreMinAndMaxItems: true,
    style: { printWidth: 100, bracketSpacing: true },
  });
  const reasons = document["x-reasons"].map(({ reason }) => `\n  | "${reason}"`);
  return `${types}export type Reason =${reasons.join("")};\n`;
}

const generated = await generate(await fetchDocument());
if (!process.argv.includes("--check")) {
  await writeFile(TARGET, generated);
} else if (generated !== (await readFile(TARGET, "utf8"))) {
  console.error("src/openapi.ts is stale: run `npm run generate` in sdk/typescript");
  process.exitCode = 1;
}
