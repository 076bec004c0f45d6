import { useState } from "preact/hooks";
import type { ListeningPort, Preview } from "towline";
import { useLoad } from "../load.ts";
import { hasReason } from "../sdk.ts";
import { asText, visible } from "../text/format.ts";
import { Button, CopyButton } from "../ui/button.tsx";
import { Icon } from "../ui/icon.tsx";
import { Empty, Notice, Pending, Stale } from "../ui/states.tsx";
import { Time } from "../ui/time.tsx";
import type { Sandbox } from "./sandbox.ts";

export function PortsView({ instance }: Sandbox) {
  const load = useLoad(
    instance.id,
    (signal) => Promise.all([instance.ports.list({ signal }), instance.previews.list({ signal })]),
    3000,
  );
  // Only the answer that makes a private link has its secret.
  const [made, setMade] = useState<Preview[]>([]);
  const [isOff, setOff] = useState(false);
  if (!load.value) return <Pending what="the ports" load={load} />;
  const [ports, previews] = load.value;

  const share = async (port: number) => {
    try {
      const preview = await instance.previews.create(port);
      setMade((others) => [...others, preview]);
      load.reload();
      open(preview.url, "_blank", "noopener,noreferrer");
    } catch (error) {
      if (!hasReason(error, "no_previews")) throw error;
      setOff(true);
    }
  };
  const end = async ({ preview_id }: Preview) => {
    await instance.previews.delete(preview_id);
    setMade((all) => all.filter((it) => it.preview_id !== preview_id));
    load.reload();
  };
  const linkOf = (preview: Preview) =>
    preview.public ? preview.url : made.find((it) => it.preview_id === preview.preview_id)?.url;

  return (
    <div class="page">
      <Stale error={load.error} />
      {isOff && (
        <Notice tone="warn">
          This frontend makes no preview links. Its operator can turn them on with the setting{" "}
          <code>preview_url</code>. Until then, <code>towline forward</code> brings a port to your
          machine.
        </Notice>
      )}
      <section class="card listing">
        <h2>Listening ports</h2>
        {ports
          .toSorted((a, b) => Number(b.from_executor) - Number(a.from_executor))
          .map((port) => (
            <Port
              key={port.port}
              port={port}
              url={made.find((it) => it.port === port.port)?.url}
              share={share}
            />
          ))}
        {!ports.length && (
          <Empty icon="globe" title="Nothing listens yet">
            <p>
              Start a server in the terminal, such as <code>python3 -m http.server</code>, and its
              port appears here.
            </p>
          </Empty>
        )}
      </section>
      {previews.length > 0 && (
        <section class="card listing">
          <h2>Preview links</h2>
          {previews.map((preview) => (
            <Link
              key={preview.preview_id}
              preview={preview}
              url={linkOf(preview)}
              end={() => end(preview)}
            />
          ))}
        </section>
      )}
    </div>
  );
}

interface PortProps {
  port: ListeningPort;
  url: string | undefined;
  share: (port: number) => Promise<void>;
}

function Port({ port: { port, address, process, reachable }, url, share }: PortProps) {
  return (
    <div class="row">
      <code class="port">{Number(port)}</code>
      <span class="clipped">
        {visible(asText(process?.name ?? "Unknown process"))}{" "}
        <small>on {visible(asText(address))}</small>
      </span>
      <span class="push" />
      {!reachable ? (
        <small>Bind it to 127.0.0.1 to preview it</small>
      ) : url ? (
        <a class="button" href={url} target="_blank" rel="noopener noreferrer">
          <Icon name="external" /> Open preview
        </a>
      ) : (
        <Button icon="external" onClick={() => share(port)}>
          Open preview
        </Button>
      )}
    </div>
  );
}

function Link({
  preview,
  url,
  end,
}: {
  preview: Preview;
  url: string | undefined;
  end: () => unknown;
}) {
  return (
    <div class="row">
      <code class="port">{preview.port}</code>
      <span class={`badge ${preview.public ? "warn" : ""}`}>
        {preview.public ? "Public" : "Private"}
      </span>
      <span class="clipped muted">
        Expires <Time at={preview.expires_at} />
      </span>
      <span class="push" />
      {url && <CopyButton text={url} label="Copy the link" />}
      <Button onClick={end}>End</Button>
    </div>
  );
}
