import { useEffect, useRef, useState } from "preact/hooks";
import type { Instance } from "towline";
import { hasReason } from "../sdk.ts";
import { Button } from "../ui/button.tsx";
import { Dialog, openDialog } from "../ui/dialog.tsx";
import { Notice } from "../ui/states.tsx";
import { reportDone, reportFailure } from "../ui/toasts.tsx";
import { unsaved } from "../unsaved.ts";
import { encode, type Text } from "./content.ts";
import { Crumbs } from "./crumbs.tsx";

interface Draft {
  /** The version that the edit began from. */
  base: Text;
  text: string;
}

/** An edit outlasts a visit to another view, and a new login. */
const drafts = new Map<string, Draft>();

export function draftOf({ id }: Instance, path: string): Draft | undefined {
  return drafts.get(id + path);
}

export function pathsWithDrafts({ id }: Instance): string[] {
  return [...drafts.keys()].filter((key) => key.startsWith(id)).map((key) => key.slice(id.length));
}

interface Props {
  instance: Instance;
  path: string;
  /** The file as it was last read. */
  current: Text;
  /** There is no text at the path any more. */
  isGone: boolean;
  onClose: () => void;
}

export function Editor({ instance, path, current, isGone, onClose }: Props) {
  const key = instance.id + path;
  const [draft, setDraft] = useState(drafts.get(key) ?? { base: current, text: current.text });
  const [wasRefused, setRefused] = useState(false);
  const [isSaving, setSaving] = useState(false);
  const area = useRef<HTMLTextAreaElement>(null);
  useEffect(() => {
    area.current?.setSelectionRange(0, 0);
    area.current?.focus();
  }, []);

  const edit = (text: string) => {
    const next = { ...draft, text };
    drafts.set(key, next);
    unsaved.add(key);
    setDraft(next);
  };
  const close = () => {
    drafts.delete(key);
    unsaved.delete(key);
    onClose();
  };
  const save = async (ifMatch: string | undefined) => {
    if (isSaving) return;
    setSaving(true);
    try {
      await instance.files.write(path, encode(draft.base, draft.text), { ifMatch });
      reportDone("Saved.");
      close();
    } catch (error) {
      if (hasReason(error, "precondition_failed")) setRefused(true);
      else reportFailure(error);
    }
    setSaving(false);
  };
  const askToDiscard = () =>
    draft.text === draft.base.text
      ? close()
      : openDialog(
          <Dialog
            title="Discard your changes?"
            action="Discard"
            isDangerous
            onSubmit={async () => close()}
          >
            <p>They have not been saved.</p>
          </Dialog>,
        );

  return (
    <div class="page">
      <header class="toolbar files-head">
        <Crumbs instance={instance} path={path} />
        {draft.text !== draft.base.text && <span class="badge warn">Not saved</span>}
        <span class="push" />
        <Button onClick={askToDiscard}>Cancel</Button>
        <Button kind="primary" busy={isSaving} onClick={() => save(draft.base.etag)}>
          Save
        </Button>
      </header>
      {(wasRefused || isGone || current.etag !== draft.base.etag) && (
        <Notice
          tone="warn"
          actions={
            <>
              <Button onClick={askToDiscard}>
                {isGone ? "Discard mine" : "Load their version"}
              </Button>
              <Button onClick={() => save(undefined)}>Overwrite with mine</Button>
            </>
          }
        >
          <strong>
            {isGone
              ? "This file has been moved or removed, or is no longer text."
              : "Someone else has changed this file since you opened it."}
          </strong>{" "}
          Your version is not saved.
        </Notice>
      )}
      <textarea
        ref={area}
        class="card editor"
        aria-label="The file's content"
        value={draft.text}
        wrap="off"
        spellcheck={false}
        autocapitalize="off"
        readOnly={isSaving}
        onInput={(event) => edit(event.currentTarget.value)}
        onKeyDown={(event) => {
          if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
          event.preventDefault();
          save(draft.base.etag);
        }}
      />
    </div>
  );
}
