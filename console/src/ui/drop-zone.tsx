import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Icon } from "./icon.tsx";

interface Props {
  class: string;
  hint: string;
  /** Without it, nothing can be dropped. */
  onDrop?: (transfer: DataTransfer) => void;
  children: ComponentChildren;
}

export function DropZone({ class: name, hint, onDrop, children }: Props) {
  const [isOver, setOver] = useState(false);
  const hasFiles = (event: DragEvent) => onDrop && event.dataTransfer?.types.includes("Files");
  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: each zone also has a button that picks files
    <div
      class={`drop-zone ${name}`}
      onDragOver={(event) => {
        if (!hasFiles(event)) return;
        event.preventDefault();
        setOver(true);
      }}
      onDragLeave={(event) =>
        setOver(isOver && event.currentTarget.contains(event.relatedTarget as Node))
      }
      onDrop={(event) => {
        if (!hasFiles(event) || !event.dataTransfer) return;
        event.preventDefault();
        setOver(false);
        onDrop?.(event.dataTransfer);
      }}
    >
      {children}
      {isOver && (
        <div class="drop-hint">
          <Icon name="upload" />
          {hint}
        </div>
      )}
    </div>
  );
}

/** Opens the browser's chooser, for files or for one folder. */
export function pickFiles(onPick: (files: File[]) => void, isFolder = false): void {
  const input = document.createElement("input");
  Object.assign(input, { type: "file", multiple: true, webkitdirectory: isFolder });
  input.onchange = () => onPick([...(input.files ?? [])]);
  input.click();
}
