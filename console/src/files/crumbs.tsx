import type { Instance } from "towline";
import { instanceHref } from "../router.ts";
import { visible } from "../text/format.ts";

export function fileHref({ id }: Instance, path: string, line?: number): string {
  return instanceHref(id, "files", { path, line });
}

export function Crumbs({ instance, path }: { instance: Instance; path: string }) {
  const names = path.split("/").filter(Boolean);
  return (
    <nav class="crumbs" aria-label="Path">
      <a href={fileHref(instance, "/")} aria-label="Root">
        /
      </a>
      {names.map((name, at) => {
        const target = `/${names.slice(0, at + 1).join("/")}`;
        return (
          <a key={target} href={fileHref(instance, target)}>
            {visible(name)}
          </a>
        );
      })}
    </nav>
  );
}
