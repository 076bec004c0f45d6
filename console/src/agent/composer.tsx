import { signal } from "@preact/signals";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Info } from "towline";
import { messageOf } from "../failures.ts";
import { noteRefusal } from "../login.ts";
import { hasReason } from "../sdk.ts";
import { bytes, percent, visible } from "../text/format.ts";
import { Button } from "../ui/button.tsx";
import { pickFiles } from "../ui/drop-zone.tsx";
import { Icon } from "../ui/icon.tsx";
import { Notice } from "../ui/states.tsx";
import { reportFailure } from "../ui/toasts.tsx";
import { unsaved } from "../unsaved.ts";

/** A turn needs a prompt, and someone who drops a file may have nothing to add. */
const ONLY_FILES = "Take a look at what I have attached.";
const NO_AGENT =
  "This sandbox has no agent. Start its executor, or towline dev, with --agent COMMAND.";

/** What has been typed and attached, and not sent. */
class Draft {
  readonly text = signal("");
  readonly files = signal<File[]>([]);
  /** Set while it is being sent. */
  readonly progress = signal<number | undefined>(undefined);
  /** Why it was not sent. */
  readonly failure = signal<string | undefined>(undefined);

  async send(onSend: Props["onSend"]): Promise<void> {
    if (this.progress.value !== undefined) return;
    const files = this.files.value;
    this.progress.value = 0;
    this.failure.value = undefined;
    unsaved.add(this);
    try {
      await onSend(this.text.value.trim() || ONLY_FILES, files, (fraction) => {
        this.progress.value = fraction;
      });
      this.text.value = "";
      this.files.value = this.files.value.filter((file) => !files.includes(file));
    } catch (error) {
      if (!(await noteRefusal(error)))
        this.failure.value = hasReason(error, "no_agent") ? NO_AGENT : messageOf(error);
    }
    unsaved.delete(this);
    this.progress.value = undefined;
  }

  add(files: File[]): void {
    this.files.value = [...this.files.value, ...files];
  }

  attach(transfer: DataTransfer): void {
    const items = [...transfer.items];
    const files = items.filter((item) => !item.webkitGetAsEntry()?.isDirectory);
    if (files.length < items.length)
      reportFailure("A folder cannot be attached. Upload it under Files.");
    this.add(files.flatMap((item) => item.getAsFile() ?? []));
  }
}

const drafts = new Map<string, Draft>();

/** A draft outlasts a visit to another view. */
export function draftFor(key: string): Draft {
  const draft = drafts.get(key) ?? new Draft();
  drafts.set(key, draft);
  return draft;
}

interface Props {
  draft: Draft;
  info: Info;
  onSend: (prompt: string, files: File[], onProgress: (fraction: number) => void) => Promise<void>;
  /** Given while a turn is running. */
  onCancel?: () => Promise<void>;
}

export function Composer({ draft, info, onSend, onCancel }: Props) {
  const [text, files] = [draft.text.value, draft.files.value];
  const [progress, failure] = [draft.progress.value, draft.failure.value];
  const area = useRef<HTMLTextAreaElement>(null);
  useEffect(() => {
    // On a phone, the keyboard would cover the conversation.
    if (files.length || matchMedia("(pointer: fine)").matches) area.current?.focus();
  }, [files]);
  useLayoutEffect(() => {
    if (!area.current) return;
    area.current.style.height = "0";
    area.current.style.height = `${area.current.scrollHeight}px`;
  });

  const isSending = progress !== undefined;
  const canSend = !isSending && !onCancel && (text.trim() !== "" || files.length > 0);
  const send = async () => {
    if (canSend) await draft.send(onSend);
  };
  const remove = (file: File) => {
    draft.files.value = files.filter((other) => other !== file);
  };
  const limits = info.accepted_inputs.files;
  return (
    <div class="composer">
      {failure && <Notice tone="bad">{failure}</Notice>}
      <div class="card">
        {files.length > 0 && (
          <div class="chips">
            {files.map((file, at) => (
              <span key={at} class="chip">
                <Icon name="file" />
                <span class="clipped">{visible(file.name)}</span>
                <span class="faint">{bytes(file.size)}</span>
                <Button
                  kind="quiet"
                  icon="close"
                  label={`Remove ${visible(file.name)}`}
                  onClick={() => remove(file)}
                />
              </span>
            ))}
          </div>
        )}
        <textarea
          ref={area}
          aria-label="Prompt"
          placeholder={
            files.length
              ? "Add a prompt, or press Enter to send"
              : "Ask the agent, or drop files here"
          }
          value={text}
          readOnly={isSending}
          onInput={(event) => {
            draft.text.value = event.currentTarget.value;
          }}
          onKeyDown={(event) => {
            if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
            event.preventDefault();
            send();
          }}
          onPaste={(event) => {
            // Text copied from a document comes with a picture of itself.
            const data = event.clipboardData;
            if (
              !data?.files.length ||
              (data.types.includes("text/html") && data.types.includes("text/plain"))
            )
              return;
            event.preventDefault();
            draft.attach(data);
          }}
        />
        <div class="row">
          <Button
            kind="quiet"
            icon="attach"
            label={`Attach up to ${limits.max_files_per_request} files of ${limits.max_file_size_mb} MB each`}
            onClick={() => pickFiles((picked) => draft.add(picked))}
          />
          <small class="push" role="status">
            {isSending && files.length > 0 && `Uploading… ${percent(progress)}`}
          </small>
          {onCancel ? (
            <Button key="cancel" icon="stop" onClick={onCancel}>
              Cancel
            </Button>
          ) : (
            <Button
              kind="primary"
              icon="send"
              label="Send"
              disabled={!canSend && !isSending}
              busy={isSending}
              onClick={send}
            />
          )}
        </div>
      </div>
    </div>
  );
}
