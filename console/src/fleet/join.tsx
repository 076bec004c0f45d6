import { CodeBlock } from "../text/code.tsx";

export function JoinCommand({ join }: { join: string }) {
  return (
    <>
      <p>Run this in the sandbox. The join string is a secret, and is shown only now.</p>
      <CodeBlock text={`TOWLINE_JOIN=${join} towline-executor`} />
      <p>
        Add <code>--workspace DIR</code> to choose its folder, and <code>--agent COMMAND</code> to
        talk to an agent.
      </p>
    </>
  );
}
